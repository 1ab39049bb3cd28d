"""Talks to a server below the `openai` client."""

import contextlib
import http.client
import json
from urllib.parse import urlsplit


def connect(server):
    return http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=120)


def begin(server, path, body=None):
    """Sends a request, and returns its connection. A body that is not bytes goes as JSON."""
    connection = connect(server)
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    connection.request("GET" if body is None else "POST", path, data)
    return connection


def finish(connection):
    """The response, with its whole body as `data`."""
    with contextlib.closing(connection):
        response = connection.getresponse()
        response.data = response.read()
        return response


def ask(server, path, body=None):
    return finish(begin(server, path, body))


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
