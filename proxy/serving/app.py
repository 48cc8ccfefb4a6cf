"""The ASGI app. `Routes` is the table of contents of a request's life."""

import functools
from collections.abc import Awaitable, Callable

from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from proxy.config.schema import Config
from proxy.core.clients import CLIENT_APIS
from proxy.core.clients.base import OTHER_API, ClientApi
from proxy.core.model.failure import Failure, bad_request, internal_error
from proxy.core.session.report import Disconnect
from proxy.serving.inspector.routes import Inspector, is_inspector_path, page_address
from proxy.serving.routes import access
from proxy.serving.routes.client_api import serve_client_api
from proxy.serving.routes.context import RequestContext, own_path
from proxy.serving.routes.models import serve_models
from proxy.serving.routes.passthrough import pass_through
from proxy.serving.services.shared import Services
from proxy.serving.services.state import ConfigState
from proxy.serving.telemetry import metrics
from proxy.serving.telemetry.log import log

_PROBES = ("/_ssefix/health", "/_ssefix/ready")


class App:
    """Serves the latest config. A request keeps the one it began with, so a reload cuts nothing."""

    def __init__(self, config: Config, is_standalone: bool = False) -> None:
        self.services = Services(is_standalone)
        self.url = ""  # known only to `ssefix serve`
        self._inspector = Inspector(self.services.history, self._is_inspector_on)
        self.switch_to(config)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._routes(scope, receive, send)
        elif scope["type"] == "lifespan":
            await self._lifespan(receive, send)
        else:
            await WebSocketClose()(scope, receive, send)

    def switch_to(self, config: Config) -> None:
        self._routes = Routes(config, self.services, self._inspector)
        self.config = config
        if not config.server.inspect:
            self.services.history.entries.clear()
        self.services.tokenizers.preload(config.upstreams.values())

    def announce_inspector(self) -> None:
        if self.config.server.inspect:
            log.info("the inspector is at %s", page_address(self.url, self.services.history))

    async def close(self) -> None:
        await self.services.client.close()
        self.services.history.close()
        recorder = self._routes.state.recorder
        if recorder:
            recorder.close()

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        """Nothing needs starting, so the app also works where no lifespan reaches it."""
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self.services.client.close()
        await send({"type": "lifespan.shutdown.complete"})

    def _is_inspector_on(self) -> bool:
        return self.config.server.inspect


class _Endpoint:
    """A route's handler that writes its own response."""

    def __init__(self, handler: Callable[[RequestContext], Awaitable[None]]) -> None:
        self._handler = handler

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return self._handler(scope["context"])


class Routes:
    """The proxy under one config."""

    def __init__(self, config: Config, services: Services, inspector: Inspector) -> None:
        self.state = ConfigState(config, services.client)
        self._config = config
        self._services = services

        own_routes = [
            Route("/health", self._health),
            Route("/ready", self._ready),
            Route("/metrics", self._metrics),
        ]
        routes = [*inspector.routes, Mount("/_ssefix", Router(own_routes, redirect_slashes=False))]
        for api in CLIENT_APIS:
            routes.extend(_routes_of(api))
        if config.routes_by_model:
            routes.append(Route("/v1/models", _Endpoint(serve_models), methods=["GET"]))
        routes.append(Route("/{path:path}", _Endpoint(pass_through)))
        self._router = Router(routes, redirect_slashes=False)

        self._with_cors: ASGIApp | None = None
        if config.server.cors_origins:
            self._with_cors = CORSMiddleware(
                self._serve,
                allow_origins=config.server.cors_origins,
                allow_methods=["*"],
                allow_headers=["*"],
                allow_private_network=True,
                expose_headers=["x-request-id", "retry-after"],
            )

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if self._with_cors and _may_use_cors(scope):
            return self._with_cors(scope, receive, send)
        return self._serve(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        context = RequestContext(self._config, self._services, self.state, scope, receive, send)
        try:
            await self._answer(context)
        except ClientDisconnect:
            context.report.disconnect = Disconnect.BY_CLIENT
        finally:
            self._finish(context)

    async def _answer(self, context: RequestContext) -> None:
        path = context.path.rstrip("/") or "/"
        context.api = _api_at(path)
        try:
            access.check_framing(context)
            access.check_host(context, is_probe=path in _PROBES)
            access.check_loop(context)
            if path not in _PROBES and not is_inspector_path(path):  # that has a token of its own
                access.check_key(context)
            access.check_path(context)
            await self._route(context, path)
        except Failure as failure:
            await context.refuse(failure, _refusal_headers(failure))
        except HTTPException as error:
            await context.refuse(_no_such_route(error.status_code), error.headers)
        except ClientDisconnect:
            raise
        except Exception as error:
            log.error("a request failed inside the proxy", exc_info=error)
            await context.refuse(internal_error())

    def _route(self, context: RequestContext, path: str) -> Awaitable[None]:
        scope = {
            **context.request.scope,
            "path": path,
            "raw_path": context.path.encode(),
            "root_path": "",
            "extensions": {},  # the writer takes only plain messages
            "app": self,  # with one, the router raises its 404 and 405
            "context": context,
        }
        return self._router(scope, context.request.receive, context.writer.asgi_send)

    def _finish(self, context: RequestContext) -> None:
        report = context.report
        if self._services.drain.is_over and (report.disconnect or report.ending is None):
            report.disconnect = Disconnect.BY_SHUTDOWN
        is_own_route = f"{context.path}/".startswith("/_ssefix/")
        if report.error or not is_own_route:  # probes would drown the log
            for observer in context.observers:
                observer.finished(report)

    async def _health(self, _: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def _ready(self, _: Request) -> Response:
        if not self._services.drain.has_begun and await self.state.catalog.any_is_up():
            return JSONResponse({"status": "ok"})
        return JSONResponse({"status": "unavailable"}, 503)

    async def _metrics(self, _: Request) -> Response:
        return Response(self._services.metrics.render(), media_type=metrics.CONTENT_TYPE)


def announce_risks(config: Config) -> None:
    if config.server.record:
        log.warning("recording exchanges, prompts included, in %s", config.server.record)
    for warning in access.warnings(config):
        log.warning(warning)


def _routes_of(api: ClientApi) -> list[BaseRoute]:
    # Servers have chat below many bases. An API with a route of its own has just that one.
    base = "/v1" if api.own_route else "/{base:path}"
    endpoint = _Endpoint(functools.partial(serve_client_api, api))
    paths = (api.endpoint, base + api.endpoint, *api.other_paths)
    return [Route(path, endpoint, methods=["POST"]) for path in paths]


def _api_at(path: str) -> ClientApi:
    """Whose form of error the client expects."""
    for api in CLIENT_APIS:
        if f"{api.endpoint}/" in f"{path}/" or path in api.other_paths:
            return api
    return OTHER_API


def _may_use_cors(scope: Scope) -> bool:
    """It never opens the inspector to another origin, nor answers a preflight that is refused."""
    return not is_inspector_path(own_path(scope)) and not access.has_ambiguous_framing(scope)


def _no_such_route(status: int) -> Failure:
    message = "the proxy's own routes are its inspector, health, ready and metrics, and take GET"
    code = "not_found" if status == 404 else "method_not_allowed"
    return bad_request(message, code, status)


def _refusal_headers(failure: Failure) -> dict[str, str]:
    if failure.status == 401:
        return {"www-authenticate": "Bearer"}
    if failure.code == access.AMBIGUOUS_FRAMING:
        return {"connection": "close"}  # nobody can tell where the next request begins
    return {}
