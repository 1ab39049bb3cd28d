"""Fetching, from servers that these tests start on loopback addresses."""

import contextlib
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

BODY = bytes(range(256)) * 1200


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def setup(self):
        self.server.connections += 1
        super().setup()

    def begin(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def do_GET(self):
        self.server.targets.append(self.path)
        _, _, route, argument, _ = urlsplit(self.path)
        with contextlib.suppress(OSError):
            getattr(self, "serve_" + route.split("/")[1])(unquote(argument))

    def serve_file(self, _):
        self.begin(200, Content_Length=len(BODY), Content_Type="text/html")
        self.wfile.write(BODY)

    def serve_unsized(self, _):
        self.begin(200)
        self.wfile.write(BODY)

    def serve_cut(self, _):
        self.begin(200, Content_Length=len(BODY))
        self.wfile.write(BODY[:-1])

    def serve_status(self, status):
        self.begin(int(status))
        self.wfile.write(b"sorry")

    def serve_to(self, location):
        self.begin(302, Location=location)
        self.serve_endless(None, begins=False)

    def serve_hops(self, count):
        self.begin(307, Location=f"/hops?{int(count) - 1}" if count != "1" else "/file")

    def serve_endless(self, _, begins=True):
        if begins:
            self.begin(200)
        while True:
            self.wfile.write(BODY)

    def serve_headers(self, _):
        self.send_response(200)
        while True:
            self.send_header("Filler", "a" * 1000)
            self.flush_headers()

    def serve_drip(self, _):
        self.begin(200)
        while not self.server.stopping.wait(0.02):
            self.wfile.write(b"a")

    def serve_silent(self, _):
        self.server.stopping.wait()


@pytest.fixture
def start_server():
    with contextlib.ExitStack() as stack:

        def start(address, tls=None):
            server = stack.enter_context(ThreadingHTTPServer((address, 0), Handler))
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.connections, server.targets, server.stopping = 0, [], threading.Event()
            server.url = f"http{'s' if tls else ''}://{address}:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            stack.callback(server.shutdown)
            stack.callback(server.stopping.set)
            return server

        yield start


@pytest.fixture
def server(start_server):
    return start_server("127.0.0.1")


@pytest.fixture
def fetch(probe, server):
    return lambda path, **options: probe.fetch(server.url + path, allow_private=True, **options)


def test_a_file_of_known_size_is_charged_once(fetch):
    reply = fetch("/file", max_bytes=len(BODY))
    assert (reply["data"], reply["charges"]) == (BODY, [len(BODY)])


def test_a_file_of_unknown_size_is_charged_as_it_grows(fetch):
    reply = fetch("/unsized")
    assert reply["data"] == BODY
    assert reply["charges"] == sorted(reply["charges"])
    assert reply["charges"][0] < len(BODY) <= reply["charges"][-1] <= 3 * len(BODY)


def test_a_refused_charge_reaches_the_caller(fetch):
    reply = fetch("/file", budget_bytes=1000)
    assert (reply["error"], reply["is_invalid_input"]) == ("over budget", False)


def test_spaces_and_other_scripts_in_a_path(fetch, server):
    assert fetch("/file/a cat%21/猫.png")["data"] == BODY
    assert server.targets[0].lower() == "/file/a%20cat%21/%e7%8c%ab.png"


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("/file", {"max_bytes": len(BODY) - 1}, "--max-image-file-size"),
        ("/endless", {"max_bytes": 1 << 20}, "--max-image-file-size"),
        ("/drip", {"timeout_ms": 200}, "within 0.2 s; try again, or raise --image-fetch-timeout"),
        ("/silent", {"timeout_ms": 200}, "--image-fetch-timeout"),
        ("/cut", {}, "failed: "),
        ("/headers", {}, "bytes of headers"),
        ("/status?404", {}, "HTTP status 404"),
        ("/status?206", {}, "HTTP status 206"),
        ("/status?302", {}, "HTTP status 302"),
        ("/hops?6", {}, "more than 5 times"),
    ],
)
def test_failures_name_their_cause(fetch, path, options, message):
    reply = fetch(path, **options)
    assert message in reply["error"]
    assert reply["is_invalid_input"]


def test_a_fetch_can_be_cancelled(fetch):
    assert "cancelled" in fetch("/silent", cancel_after_ms=50)["error"]


def test_messages_keep_secrets(probe, server):
    url = server.url.replace("//", "//name:secret@") + "/status/secret?403"
    assert (
        probe.fetch(url, allow_private=True)["error"]
        == f"{server.url} answered with HTTP status 403"
    )


def test_redirects_are_followed_without_their_bodies(fetch, start_server):
    assert fetch("/hops?5")["data"] == BODY
    assert fetch(f"/to?{start_server('127.0.0.2').url}/file")["data"] == BODY


def test_redirects_stay_with_http(fetch, server, tmp_path):
    (tmp_path / "secret").write_text("secret")
    for target in [f"file://{tmp_path}/secret", server.url.replace("http", "ftp")]:
        assert "only http: and https:" in fetch(f"/to?{target}")["error"]
    assert server.connections == 2


@pytest.mark.parametrize("host", ["127.0.0.1", "127.1", "2130706433", "0x7f.1", "[::ffff:7f00:1]"])
def test_a_private_address_gets_no_connection(probe, server, host):
    reply = probe.fetch(f"http://{host}:{server.server_port}/file")
    assert "--allow-private-media-addresses" in reply["error"]
    assert server.connections == 0


def test_a_redirect_to_a_private_address_gets_no_connection(probe, server, start_server):
    private = start_server("127.0.0.2")
    assert probe.fetch(f"{server.url}/hops?2", first_loopback_is_public=True)["data"] == BODY
    reply = probe.fetch(f"{server.url}/to?{private.url}/file", first_loopback_is_public=True)
    assert f"{private.url} is not at a public address" in reply["error"]
    assert private.connections == 0


def test_allowed_domains_hold_for_redirects_too(probe, fetch, server, start_server):
    other = start_server("127.0.0.2")
    policy = {"domains": ["127.0.0.1", "0.0.2"]}
    assert fetch("/file", **policy)["data"] == BODY
    for url in [other.url, f"{server.url}/to?{other.url}", other.url.replace("//", "//127.0.0.1@")]:
        reply = probe.fetch(url + "/file", allow_private=True, **policy)
        assert "127.0.0.2, which is not among --allowed-media-domains" in reply["error"]
    assert other.connections == 0


def test_a_proxy_is_used_only_if_addresses_need_no_check(probe_with, server, start_server):
    proxy = start_server("127.0.0.1")
    probe = probe_with(http_proxy=proxy.url)
    assert probe.fetch(server.url + "/file", first_loopback_is_public=True)["data"] == BODY
    assert (server.connections, proxy.connections) == (1, 0)
    assert probe.fetch(server.url + "/file", allow_private=True)["data"] == BODY
    assert (server.connections, proxy.targets) == (1, [server.url + "/file"])


def test_https_checks_the_certificate(probe, probe_with, start_server, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=test"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    url = start_server("127.0.0.1", tls).url + "/file"
    assert "certificate" in probe.fetch(url, allow_private=True)["error"]
    assert probe_with(SSL_CERT_FILE=str(certificate)).fetch(url, allow_private=True)["data"] == BODY
