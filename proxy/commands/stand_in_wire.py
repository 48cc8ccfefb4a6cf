"""What the stand-ins share: routes, and replies in OpenAI's format that come at a model's pace."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, TypeAlias

from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from proxy.core.model.request import ChatRequest
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json

PROMPT_TOKENS = 12
PAUSE = None  # in place of a chunk: nothing is sent for the time of one token

_TOKEN_SECONDS = 0.03

_Headers: TypeAlias = dict[str, str] | None


def post_route(path: str, handler: Callable[[ChatRequest], Response]) -> Route:
    async def endpoint(request: Request) -> Response:
        return handler(ChatRequest(await request.json()))

    return Route(path, endpoint, methods=["POST"])


def models_route(name: str, headers: _Headers = None) -> Route:
    model = {"id": name, "object": "model", "created": 0, "owned_by": "stand-in"}
    listing = {"object": "list", "data": [model]}
    return Route("/v1/models", lambda _: JSONResponse(listing, headers=headers))


def chunk(request: ChatRequest, delta: Json, finish: str | None = None, **members: Any) -> Json:
    """`members` are added at the top level, or replace those that are there."""
    return {
        "id": "chatcmpl-demo",
        "object": "chat.completion.chunk",
        "created": 1775500000,
        "model": request.model,
        "choices": [{"index": 0, "delta": delta, "finish_reason": finish}],
        **members,
    }


def completion(request: ChatRequest, message: Json, finish: str, **members: Any) -> Json:
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
    return chunk(request, {}, object="chat.completion", choices=[choice], **members)


def tool_call(name: str, arguments: str) -> Json:
    return {"id": "call_1", "type": "function", "function": {"name": name, "arguments": arguments}}


def usage(completion_tokens: int, prompt_tokens: int = PROMPT_TOKENS) -> Json:
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
    }


def event_stream(chunks: Iterable[Json | None], headers: _Headers = None) -> Response:
    events = []
    for body in chunks:
        if body is PAUSE:
            events.append(b"")
        else:
            events.append(b"data: %b\n\n" % jsonio.write(body))
    events.append(b"data: [DONE]\n\n")
    return EventSourceResponse(_paced(events), headers=headers, ping=0)


def json_lines(bodies: Iterable[Json]) -> Response:
    lines = [jsonio.write(body) + b"\n" for body in bodies]
    return StreamingResponse(_paced(lines), media_type="application/json")


async def _paced(pieces: Iterable[bytes]) -> AsyncIterator[bytes]:
    for piece in pieces:
        await asyncio.sleep(_TOKEN_SECONDS)
        yield piece
