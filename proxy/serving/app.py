"""The ASGI app. `Site.serve` is the table of contents of a request's life."""

from pathlib import Path

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from proxy.config.schema import Config
from proxy.core.failure import Failure, bad_request
from proxy.serving import access, metrics
from proxy.serving.catalog import Catalog
from proxy.serving.chat import serve_chat
from proxy.serving.lessons import Lessons
from proxy.serving.log import log
from proxy.serving.models import serve_models
from proxy.serving.passthrough import pass_through
from proxy.serving.recorder import Recorder
from proxy.serving.relay import Services
from proxy.serving.visit import Visit

_PROBES = ("/_ssefix/health", "/_ssefix/ready")


class App:
    """Serves the latest config. A request keeps the one that it began with, so a reload touches no open stream."""

    def __init__(self, config: Config) -> None:
        self.services = Services()
        self.site = Site(config, self.services)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.site.asgi(scope, receive, send)

    def switch_to(self, config: Config) -> None:
        self.site = Site(config, self.services)
        self.services.tokenizers.preload(config)

    async def close(self) -> None:
        await self.services.connections.close()
        if self.site.recorder:
            self.site.recorder.close()


class Site:
    """The proxy under one config."""

    def __init__(self, config: Config, services: Services) -> None:
        server = config.server
        self.config = config
        self.recorder = Recorder(Path(server.record), int(server.record_max_mb * 10**6)) if server.record else None
        self._services = services
        self._catalog = Catalog(config, services.connections)
        self._lessons = Lessons()
        self.asgi: ASGIApp = self._visit
        if server.cors_origins:
            self.asgi = CORSMiddleware(
                self._visit,
                allow_origins=server.cors_origins,
                allow_methods=["*"],
                allow_headers=["*"],
                allow_private_network=True,
                expose_headers=["x-request-id", "retry-after"],
            )

    async def serve(self, visit: Visit) -> None:
        method, path = visit.request.method, visit.path.rstrip("/")
        access.check_host(visit, is_probe=path in _PROBES)
        if path not in _PROBES:
            access.check_key(visit)
        access.check_path(visit)
        if path.startswith("/_ssefix/"):
            await self._serve_own(visit, path)
        elif method == "POST" and path.endswith("/chat/completions"):
            visit.path = path
            await serve_chat(visit, self._catalog, self._services, self._lessons, self.recorder)
        elif method == "GET" and path == "/v1/models" and self.config.routes_by_model:
            await serve_models(visit, self._services.connections)
        else:
            await pass_through(visit, self._catalog, self._services.connections)

    async def _serve_own(self, visit: Visit, path: str) -> None:
        if visit.request.method not in ("GET", "HEAD"):
            raise bad_request("the proxy's own routes take GET", "method_not_allowed", 405)
        if path == "/_ssefix/health":
            await visit.answer(200, b'{"status":"ok"}')
        elif path == "/_ssefix/ready":
            ready = self._services.stop_at is None and await self._catalog.any_is_up()
            await visit.answer(200 if ready else 503, b'{"status":"ok"}' if ready else b'{"status":"unavailable"}')
        elif path == "/_ssefix/metrics":
            await visit.answer(200, self._services.metrics.render(), kind=metrics.CONTENT_TYPE)
        else:
            raise bad_request("the proxy's own routes are health, ready and metrics", "not_found", 404)

    async def _visit(self, scope: Scope, receive: Receive, send: Send) -> None:
        visit = Visit(self.config, scope, receive, send)
        try:
            await self.serve(visit)
        except Failure as failure:
            await visit.refuse(failure)
        except ClientDisconnect:
            pass
        except Exception as error:
            log.error("a request failed inside the proxy", exc_info=error)
            await visit.refuse(Failure("ssefix failed on this request", "internal", 500, "server_error"))
        finally:
            if visit.report.outcome == "client_left" and self._services.drain_is_over:
                visit.report.outcome = "shutdown"  # the proxy cut the connection
            if visit.report.error or not visit.path.startswith("/_ssefix/"):  # probes would drown the log
                self._services.metrics.count(visit.report)
                visit.report.write_log()
