"""A hub on loopback. As on the real one, weights redirect to a storage host of their own."""

import contextlib
import hashlib
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

REPO = "acme/tiny"


@dataclass
class Request:
    host: str  # "hub" or "storage"
    method: str
    revision: str
    name: str
    headers: dict


@dataclass
class Reply:
    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    cut_at: int | None = None  # hang up after this much of the body
    stall_at: int | None = None  # go silent after this much of it


def etag_of(name, content):
    if name.endswith(".safetensors"):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError):  # clients hang up on purpose
            super().handle()

    def do_GET(self):
        hub = self.server.hub
        repo, _, rest = urlsplit(self.path).path[1:].partition("/resolve/")
        revision, _, name = map(unquote, rest.partition("/"))
        request = Request(self.server.role, self.command, revision, name, dict(self.headers))
        hub.requests.append(request)
        reply = hub.answer(repo, request)
        hub.tamper(request, reply)

        self.send_response(reply.status)
        for header, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
            if value is not None:
                self.send_header(header, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        end = reply.cut_at if reply.stall_at is None else reply.stall_at
        self.wfile.write(reply.body[:end])
        if reply.stall_at is not None:
            hub.released.wait()
        self.close_connection = end is not None

    do_HEAD = do_GET


class MockHub:
    def __init__(self, tls=None):
        self.commits, self.refs, self.requests = {}, {}, []
        self.tamper = lambda request, reply: None
        self.released = threading.Event()
        self.servers = []
        self.url, self.storage_url = self.start("hub", tls), self.start("storage", None)

    def start(self, role, tls):
        address = "127.0.0.1" if role == "hub" else "127.0.0.2"
        server = ThreadingHTTPServer((address, 0), Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.hub, server.role = self, role
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.servers.append(server)
        return f"{'https' if tls else 'http'}://{address}:{server.server_port}"

    def stop(self):
        self.released.set()
        while self.servers:
            server = self.servers.pop()
            server.shutdown()
            server.server_close()

    def publish(self, files, ref="main"):
        commit = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[commit], self.refs[ref] = dict(files), commit
        return commit

    def downloads(self, name):
        """The requests for the bytes of a weight file."""
        return [r for r in self.requests if (r.host, r.method, r.name) == ("storage", "GET", name)]

    def answer(self, repo, request):
        path = f"{REPO}/resolve/{quote(request.revision, safe='')}/{quote(request.name)}"
        if repo == "acme/old-name":
            return Reply(307, {"Location": f"/{path}"})
        if repo != REPO:
            return Reply(401, {"X-Error-Code": "RepoNotFound"})
        commit = self.refs.get(request.revision, request.revision)
        if commit not in self.commits:
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        headers = {"X-Repo-Commit": commit}
        content = self.commits[commit].get(request.name)
        if content is None:
            return Reply(404, headers | {"X-Error-Code": "EntryNotFound"}, b"Entry not found")

        etag = f'"{etag_of(request.name, content)}"'
        if request.host == "storage":
            headers = {"ETag": '"not-a-hash"'}
        elif request.name.endswith(".safetensors"):
            headers |= {"X-Linked-Etag": etag, "X-Linked-Size": len(content)}
            return Reply(302, headers | {"Location": f"{self.storage_url}/{path}"}, b"Found")
        else:
            headers["ETag"] = f"W/{etag}"
        if "Range" not in request.headers:
            return Reply(200, headers, content)
        start = int(request.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        return Reply(206, headers, content[start:])
