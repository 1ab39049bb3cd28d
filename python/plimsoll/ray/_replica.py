"""A replica of Ray Serve, which relays each request to a server of its own."""

import asyncio
import json
import time
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote

import aiohttp
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send
from yarl import URL

from .._loader import load_native
from .._ray_share import assigned_resources, share_of
from ..errors import UnavailableError
from ._child_server import ChildServer
from ._workers import make_way_for_restart, settings_in_worker

_ORIGIN = "http://localhost"
_HOP_HEADERS = frozenset(
    (b"connection", b"keep-alive", b"transfer-encoding", b"te", b"trailer", b"upgrade", b"expect")
)
_PROXYS_OWN_HEADERS = frozenset((b"date", b"server", b"x-request-id"))
_LAST_WORDS_SECONDS = 1
_GONE = {
    "error": {
        "message": "this replica's server has ended, and Ray is replacing it; try again",
        "type": "ServiceUnavailableError",
        "param": None,
        "code": 503,
    }
}


def _passed_on(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return [(name.lower(), value) for name, value in headers if name.lower() not in _HOP_HEADERS]


def _end_replica(problem: str) -> None:
    time.sleep(_LAST_WORDS_SECONDS)  # in which open requests get their errors
    make_way_for_restart(problem)


class _Relay(Response):  # type: ignore[misc, unused-ignore]
    """Serve cancels it when the client leaves. That closes the connection, which ends the work."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        super().__init__()
        self._session = session

    def _request(self, request: Request) -> Any:
        scope = request.scope
        target = quote(scope["path"].removeprefix(scope.get("root_path", "")) or "/")
        if scope["query_string"]:
            target += "?" + scope["query_string"].decode("latin-1")
        headers = [
            (name.decode("latin-1"), value.decode(errors="replace"))
            for name, value in _passed_on(scope["headers"])
        ]
        # Otherwise the server would trust every caller as a program on its own machine.
        headers.append(("x-forwarded-for", request.client.host if request.client else "unknown"))
        length = request.headers.get("content-length", "0")
        has_body = length != "0" or "transfer-encoding" in request.headers
        return self._session.request(
            request.method,
            URL(_ORIGIN + target, encoded=True),
            headers=headers,
            data=request.stream() if has_body else None,
            allow_redirects=False,
            skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reply = None
        try:
            async with self._request(Request(scope, receive)) as reply:
                headers = [
                    h for h in _passed_on(reply.raw_headers) if h[0] not in _PROXYS_OWN_HEADERS
                ]
                await send(
                    {"type": "http.response.start", "status": reply.status, "headers": headers}
                )
                async for piece in reply.content.iter_any():
                    await send({"type": "http.response.body", "body": piece, "more_body": True})
            await send({"type": "http.response.body", "body": b""})
        except ClientDisconnect:
            pass
        except aiohttp.ClientError:
            if reply is None:
                await JSONResponse(_GONE, 503)(scope, receive, send)
            elif reply.content_type == "text/event-stream":
                # A stream that merely stopped would pass for a whole reply.
                event = f"\n\ndata: {json.dumps(_GONE)}\n\n"
                await send({"type": "http.response.body", "body": event.encode()})
            else:
                raise


class Replica:
    async def __init__(  # type: ignore[misc]
        self, flags: Mapping[str, Any], checked_settings: Mapping[str, Any]
    ) -> None:
        self._server = None
        share = share_of(assigned_resources() or {}, checked_settings)
        for note in share.notes:
            load_native().log_info(note)
        flags = settings_in_worker(flags) | share.limits
        try:
            self._server = await asyncio.to_thread(ChildServer, flags, _end_replica)
        except UnavailableError as error:
            error.args = ("\n  ".join([str(error), *share.notes]),)
            raise
        self._session = aiohttp.ClientSession(
            connector=aiohttp.UnixConnector(self._server.socket_path, limit=0),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )

    async def __call__(self, request: Request) -> Response:
        return _Relay(self._session)

    async def check_health(self) -> None:
        async with self._session.get(f"{_ORIGIN}/health") as reply:
            if reply.status != 200:
                raise UnavailableError(await reply.text())

    async def __del__(self) -> None:
        """Serve awaits this once the replica's requests have finished."""
        if self._server:
            await self._session.close()
            await asyncio.to_thread(self._server.stop)
