"""The ASGI app. `Routes` is the table of contents of a request's life."""

from collections.abc import Awaitable, Callable

from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from proxy.config.schema import Config
from proxy.core.model.failure import Failure, bad_request, internal_error
from proxy.serving.inspector.routes import Inspector, is_inspector_path, page_address
from proxy.serving.routes import access
from proxy.serving.routes.chat import serve_chat
from proxy.serving.routes.context import RequestContext
from proxy.serving.routes.models import serve_models
from proxy.serving.routes.passthrough import pass_through
from proxy.serving.routes.responses import serve_responses
from proxy.serving.services.shared import Services
from proxy.serving.services.state import ConfigState
from proxy.serving.telemetry import metrics
from proxy.serving.telemetry.log import log

_PROBES = ("/_ssefix/health", "/_ssefix/ready")


class App:
    """Serves the latest config. A request keeps the one that it began with, so a reload touches no open stream."""

    def __init__(self, config: Config) -> None:
        self.services = Services()
        self.url = ""
        self._inspector = Inspector(
            self.services.history,
            lambda: self.config.server.inspect and not self.services.drain.has_begun,
        )
        self.switch_to(config)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # cors_origins never opens the inspector to another origin, nor answers a preflight that must be refused.
        if is_inspector_path(scope["path"]) or access.has_ambiguous_framing(scope):
            await self._routes.serve(scope, receive, send)
        else:
            await self._routes.asgi(scope, receive, send)

    def switch_to(self, config: Config) -> None:
        self._routes = Routes(config, self.services, self._inspector)
        self.config = config
        if not config.server.inspect:
            self.services.history.entries.clear()
        self.services.tokenizers.preload(config)

    def announce_inspector(self) -> None:
        if self.config.server.inspect:
            log.info("the inspector is at %s", page_address(self.url, self.services.history))

    async def close(self) -> None:
        await self.services.client.close()
        self.services.history.close()
        if recorder := self._routes.state.recorder:
            recorder.close()


class _Endpoint:
    """A handler that writes its own response."""

    def __init__(self, handler: Callable[[RequestContext], Awaitable[None]]) -> None:
        self._handler = handler

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return self._handler(scope["context"])


class Routes:
    """The proxy under one config."""

    def __init__(self, config: Config, services: Services, inspector: Inspector) -> None:
        self._config, self._services = config, services
        self.state = ConfigState(config, services.client)
        own = [
            Route("/health", self._health),
            Route("/ready", self._ready),
            Route("/metrics", self._metrics),
        ]
        routes = [
            *inspector.routes,
            Mount("/_ssefix", Router(own, redirect_slashes=False)),
            Route("/chat/completions", _Endpoint(serve_chat), methods=["POST"]),
            Route("/{base:path}/chat/completions", _Endpoint(serve_chat), methods=["POST"]),
            *(
                Route(path, _Endpoint(serve_responses), methods=["POST"])
                for path in ("/responses", "/v1/responses")
            ),
            *(
                [Route("/v1/models", _Endpoint(serve_models), methods=["GET"])]
                if config.routes_by_model
                else []
            ),
            Route("/{path:path}", _Endpoint(pass_through)),
        ]
        self._router = Router(routes, redirect_slashes=False)
        self.asgi: ASGIApp = self.serve
        if config.server.cors_origins:
            self.asgi = CORSMiddleware(
                self.serve,
                allow_origins=config.server.cors_origins,
                allow_methods=["*"],
                allow_headers=["*"],
                allow_private_network=True,
                expose_headers=["x-request-id", "retry-after"],
            )

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        context = RequestContext(self._config, self._services, self.state, scope, receive, send)
        path, report = context.path.rstrip("/") or "/", context.report
        try:
            access.check_framing(context)
            access.check_host(context, is_probe=path in _PROBES)
            access.check_loop(context)
            if path not in _PROBES and not is_inspector_path(path):  # that has a token of its own
                access.check_key(context)
            access.check_path(context)
            routed = {**scope, "path": path, "app": self, "context": context}
            await self._router(routed, receive, context.writer.asgi_send)
        except Failure as failure:
            await context.refuse(failure, _refusal_headers(failure))
        except HTTPException as error:
            message = (
                "the proxy's own routes are its inspector, health, ready and metrics, and take GET"
            )
            code = "not_found" if error.status_code == 404 else "method_not_allowed"
            await context.refuse(bad_request(message, code, error.status_code), error.headers)
        except ClientDisconnect:
            pass
        except Exception as error:
            log.error("a request failed inside the proxy", exc_info=error)
            await context.refuse(internal_error())
        finally:
            if report.outcome == "client_left" and self._services.drain.is_over:
                report.outcome = "shutdown"  # the proxy cut the connection
            if report.error or not f"{path}/".startswith("/_ssefix/"):  # probes would drown the log
                for observer in context.observers:
                    observer.finished(report)

    async def _health(self, _: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def _ready(self, _: Request) -> Response:
        is_ready = not self._services.drain.has_begun and await self.state.catalog.any_is_up()
        return JSONResponse(
            {"status": "ok" if is_ready else "unavailable"}, 200 if is_ready else 503
        )

    async def _metrics(self, _: Request) -> Response:
        return Response(self._services.metrics.render(), media_type=metrics.CONTENT_TYPE)


def _refusal_headers(failure: Failure) -> dict[str, str]:
    if failure.status == 401:
        return {"www-authenticate": "Bearer"}
    if failure.code == access.AMBIGUOUS_FRAMING:
        return {"connection": "close"}  # nobody can tell where the next request begins
    return {}
