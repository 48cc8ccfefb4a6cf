"""The inspector's page and its data. The data needs the token, and no other key."""

import hmac
import re
from collections.abc import Callable
from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Route

from proxy.config.checking import ConfigError
from proxy.core.model.failure import Failure, bad_request
from proxy.core.text import jsonio
from proxy.recording.comparison import compare
from proxy.serving.inspector.history import History

_STATIC = Path(__file__).with_name("static")
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_COUNT = re.compile(r"[0-9]{1,18}")
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    " require-trusted-types-for 'script'"
)
_HEADERS = {
    "content-security-policy": _CONTENT_SECURITY_POLICY,
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}
_IS_OFF = (
    "The inspector is off. To turn it on, start the proxy with  ssefix serve --inspect  (or"
    " SSEFIX_INSPECT=1, or inspect = true under [server]), and open the address that it prints.\n"
)


def is_inspector_path(path: str) -> bool:
    return path.rstrip("/") == "/_ssefix" or path.startswith("/_ssefix/inspector/")


def page_address(url: str, history: History) -> str:
    """A browser sends no fragment, so the token reaches no server's log."""
    for any_address in ("//0.0.0.0:", "//[::]:"):
        url = url.replace(any_address, "//localhost:")
    return f"{url}/_ssefix/#token={history.token}"


class Inspector:
    def __init__(self, history: History, is_on: Callable[[], bool]) -> None:
        self._history = history
        self._is_on = is_on

    @property
    def routes(self) -> list[BaseRoute]:
        files = [file for file in _STATIC.iterdir() if file.suffix in _TYPES]
        return [
            Route("/_ssefix", self._page),
            *(Route(f"/_ssefix/inspector/{file.name}", self._file) for file in files),
            Route("/_ssefix/inspector/feed", self._feed),
            Route("/_ssefix/inspector/requests/{number:int}", self._comparison),
            Route("/_ssefix/inspector/requests/{number:int}/recording", self._download),
        ]

    async def _page(self, request: Request) -> Response:
        if not self._is_on():
            return PlainTextResponse(_IS_OFF, 404)
        if not request.scope["raw_path"].endswith(b"/"):
            return RedirectResponse("_ssefix/")
        return FileResponse(_STATIC / "index.html", headers=_HEADERS)

    async def _file(self, request: Request) -> Response:
        _, _, name = request.scope["path"].rpartition("/")
        file = _STATIC / name
        return FileResponse(file, headers=_HEADERS, media_type=_TYPES[file.suffix])

    async def _feed(self, request: Request) -> Response:
        """One event, and then the end. A browser has only six connections for all of its tabs."""
        self._check(request)
        history = self._history
        given = request.query_params.get("since", "")
        since = int(given) if _COUNT.fullmatch(given) else 0
        update = {
            "rows": [entry.row for entry in history.changed_since(since)],
            "oldest": min(history.entries, default=0),
            "ended_count": history.ended_count,
        }
        return Response(
            b"data: %b\n\n" % jsonio.write(update), headers=_HEADERS, media_type="text/event-stream"
        )

    async def _comparison(self, request: Request) -> Response:
        recording = await self._recording(request)

        def write_comparison() -> bytes:
            return jsonio.write(compare(recording.decode()))

        try:
            body = await self._history.in_background(write_comparison)
        except (ConfigError, Failure, RecursionError) as error:
            message = f"this request cannot be shown, though it can be downloaded: {error}"
            raise bad_request(message, "no_comparison", 404) from None
        return Response(body, headers=_HEADERS, media_type="application/json")

    async def _download(self, request: Request) -> Response:
        recording = await self._recording(request)
        return Response(recording, headers=_HEADERS, media_type="application/jsonl")

    async def _recording(self, request: Request) -> bytes:
        self._check(request)
        entry = self._history.entries.get(request.path_params["number"])
        if entry is None:
            raise bad_request("this request is no longer kept", "not_found", 404)
        if entry.size == 0:
            message = "this request's recording is no longer kept, or it never had one"
            raise bad_request(message, "not_found", 404)
        return await entry.recorded_bytes()

    def _check(self, request: Request) -> None:
        if not self._is_on():
            raise bad_request(_IS_OFF.strip(), "not_found", 404)
        token = request.headers.get("x-ssefix-token", "")
        if not hmac.compare_digest(token.encode(), self._history.token.encode()):
            message = "this needs the token in the address that ssefix printed when it started"
            raise Failure(message, "invalid_token", 403, "invalid_request_error")
