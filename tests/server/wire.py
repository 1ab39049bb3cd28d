"""Talks to a server below the `openai` client."""

import contextlib
import http.client
import json
import socket
from urllib.parse import urlsplit


class UnixConnection(http.client.HTTPConnection):
    def __init__(self, path):
        super().__init__("localhost")
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(120)
        self.sock.connect(path)


def connect(server):
    if server.url.startswith("unix:"):
        return UnixConnection(server.url.removeprefix("unix:"))
    return http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=120)


def begin(server, path, body=None, headers=None, method=None):
    """Sends a request, and returns its connection. A body that is not bytes goes as JSON."""
    connection = connect(server)
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
    return connection


def finish(connection):
    """The response, with its whole body as `data`."""
    with contextlib.closing(connection):
        response = connection.getresponse()
        response.data = response.read()
        return response


def ask(server, path, body=None, headers=None, method=None):
    return finish(begin(server, path, body, headers, method))


def control(server, path):
    """Calls a route that changes the server's state, which must succeed."""
    response = ask(server, path, b"")
    assert response.status == 200, response.data


class Stream:
    """A streamed completion, from the moment that its first event has come."""

    def __init__(self, server, body):
        self._connection = begin(server, "/v1/completions", body | {"stream": True})
        self._response = self._connection.getresponse()
        assert self._response.status == 200, self._response.read()
        self._first_line = self._response.readline()

    def events(self):
        """All of them, once it has ended."""
        with contextlib.closing(self._connection):
            return events_of(self._first_line + self._response.read())

    def tokens(self):
        choices = [event["choices"][0] for event in self.events()]
        return [token for choice in choices for token in choice.get("token_ids") or []]

    def close(self):
        self._connection.close()


def error_of(response, status):
    assert response.status == status, response.data
    error = json.loads(response.data)["error"]
    assert list(error) == ["message", "type", "param", "code"]
    assert error["code"] == status
    return error


def events_of(data):
    """The JSON of a stream's events, which must end with [DONE]."""
    *events, done, rest = data.decode().split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    assert all(event.startswith("data: ") for event in events)
    return [json.loads(event.removeprefix("data: ")) for event in events]
