"""Stand-ins for faulty servers. They have no model: each says one fixed answer, in its server's wire format.

LocalAI's follows the source of 4.1.3, llama.cpp's a recording of build 6441, and OVAI's a recording of 0.20.0.
"""

import asyncio
import itertools
import operator
import re
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from proxy.core.model.request import ChatRequest
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json

ANSWER = ["High", " t", "ide", " is", " at", " noon", ",", " so", " sail", " by", " ten", "."]
THOUGHT = ["Check", " the", " chart", "."]

_TOKEN_SECONDS = 0.03
_BEFORE_CALL = ["Let", " me", " look", "."]
_ARGUMENTS = {"port": "Hull"}
_RESULT_WITHOUT_CALL = (
    "Please ensure that function response turn comes immediately after a function call turn."
)
_LLAMACPP = {"server": "llama.cpp"}

Handler = Callable[[ChatRequest], Response]


def localai() -> Starlette:
    """Sends the first token twice, and the text before a tool call again."""

    def chat(request: ChatRequest) -> Response:
        tokens = _BEFORE_CALL if request.tools else ANSWER[: request.max_tokens]
        calls = [_call(name, jsonio.write_text(_ARGUMENTS)) for name in list(request.tools)[:1]]
        reason = "tool_calls" if calls else "stop"  # also at the token limit
        if not request.stream:
            return _completion(
                request,
                {"content": "".join(tokens), **({"tool_calls": calls} if calls else {})},
                reason,
            )
        said = [tokens[0], *tokens]
        deltas: list[Json] = [
            {"role": "assistant", "content": None},
            *({"content": token} for token in said),
        ]
        for call in calls:
            opener = _call(call["function"]["name"], "") | {"index": 0}
            rest = opener | {"function": {"arguments": call["function"]["arguments"]}}
            deltas += [{"role": "assistant", "content": None, "tool_calls": [opener]}]
            deltas += [{"role": "assistant", "content": "".join(said), "tool_calls": [rest]}]
        chunks = [_chunk(request, delta, usage=_usage(0, 0)) for delta in deltas]
        return _events(
            [*chunks, _chunk(request, {"content": None}, reason, usage=_usage(12, len(tokens)))]
        )

    version = Route("/version", lambda _: JSONResponse({"version": "v4.1.3 (stand-in)"}))
    return Starlette(routes=[_post("/v1/chat/completions", chat), _models("localai"), version])


def llamacpp() -> Starlette:
    """Leaks `<think`, streams the reasoning, and then holds the whole answer back."""

    def chat(request: ChatRequest) -> Response:
        message = {"reasoning_content": "".join(THOUGHT), "content": "".join(ANSWER)}
        if not request.stream:
            return _completion(request, message, "stop", _LLAMACPP)
        deltas: list[Json] = [{"role": "assistant", "content": None}, {"content": "<think"}]
        chunks = [
            _chunk(request, delta)
            for delta in deltas + [{"reasoning_content": token} for token in THOUGHT]
        ]
        ending = [
            _chunk(request, {"content": message["content"]}),
            _chunk(request, {}, "stop"),
            _trailer(request),
        ]
        return _events([*chunks, *[None] * len(ANSWER), *ending], _LLAMACPP)

    def raw(request: ChatRequest) -> Response:
        tokens = ["<think", ">", *THOUGHT, "</think>", "<response>", *ANSWER, "</response>"]
        said = tokens[: request.max_tokens]
        choices: list[Json] = [{"index": 0, "text": token, "finish_reason": None} for token in said]
        choices.append(
            {"index": 0, "text": "", "finish_reason": "stop" if said == tokens else "length"}
        )
        events = [
            _chunk(request, {}) | {"object": "text_completion", "choices": [choice]}
            for choice in choices
        ]
        return _events([*events[:-1], events[-1] | {"usage": _usage(12, len(said))}], _LLAMACPP)

    def tokenize(request: ChatRequest) -> Response:
        pieces = re.findall(
            "|".join(map(re.escape, sorted(ANSWER, key=len, reverse=True))) + "|.",
            str(request.body.get("content")),
            re.DOTALL,
        )
        return JSONResponse(
            {"tokens": [{"id": number, "piece": piece} for number, piece in enumerate(pieces)]}
        )

    template = _post("/apply-template", lambda _: JSONResponse({"prompt": "…"}))
    routes = [
        _post("/v1/chat/completions", chat),
        _post("/v1/completions", raw),
        _post("/tokenize", tokenize),
    ]
    return Starlette(routes=[*routes, template, _models("granite", _LLAMACPP)])


def ovai() -> Starlette:
    """Streams only empty deltas on /v1, which also refuses images and drops the calls from a conversation.

    On /api/chat a streamed answer is misfiled as thinking, unless `think` is null. On both routes, what a streamed
    event lacks is left over from the one before.
    """

    def events(request: ChatRequest) -> list[Json]:
        """What Gemini says."""
        if not request.tools or request.has_calls:
            return [{"content": "".join(ANSWER[:7])}, {"content": "".join(ANSWER[7:])}]
        call = {"function": {"name": next(iter(request.tools)), "arguments": _ARGUMENTS}}
        return [{"content": "".join(_BEFORE_CALL)}, {"tool_calls": [call]}, {}]

    def whole(request: ChatRequest) -> Json:
        said = "".join(event.get("content", "") for event in events(request))
        return {key: value for event in events(request) for key, value in event.items()} | {
            "content": said
        }

    def with_leftovers(request: ChatRequest) -> list[Json]:
        return list(itertools.accumulate(events(request), operator.or_))

    def chat(request: ChatRequest) -> Response:
        if request.has_images:
            return JSONResponse({"error": "missing comma in data URI"}, 400)
        if request.has_calls:
            return JSONResponse({"error": _RESULT_WITHOUT_CALL}, 400)
        if not request.stream:
            return _completion(request, whole(request), "stop", system_fingerprint="fp_gemini")
        thinks = request.body.get("reasoning_effort") != "none"
        deltas = [{"content": ""}] * 2 * thinks + [
            each | {"content": ""} if thinks else each for each in with_leftovers(request)
        ]
        chunks = [_chunk(request, {"role": "assistant", **delta}) for delta in deltas]
        chunks[-1]["choices"][0]["finish_reason"] = "stop"
        chunks += [_trailer(request)] if request.wants_usage else []
        return _events(chunk | {"system_fingerprint": "fp_gemini"} for chunk in chunks)

    def native(request: ChatRequest) -> Response:
        calls = (
            call for message in request.body["messages"] for call in message.get("tool_calls", ())
        )
        if any(
            not isinstance(value, str)
            for call in calls
            for value in call["function"]["arguments"].values()
        ):
            return JSONResponse({"error": "cannot unmarshal an argument that is not a string"}, 400)
        messages = with_leftovers(request) if request.stream else [whole(request)]
        if request.stream and request.body.get("think", False) is not None:
            messages = [each | {"content": "", "thinking": each["content"]} for each in messages]
        lines = [
            {"model": request.model, "message": {"role": "assistant", **each}, "done": False}
            for each in messages
        ]
        lines[-1] |= {
            "done": True,
            "done_reason": "stop",
            "prompt_eval_count": 12,
            "eval_count": len(ANSWER),
        }
        return StreamingResponse(
            _slowly(jsonio.write(line) + b"\n" for line in lines), media_type="application/json"
        )

    anything = Route("/{path:path}", lambda _: PlainTextResponse("Ollama is running"))
    return Starlette(
        routes=[
            _post("/v1/chat/completions", chat),
            _post("/api/chat", native),
            _models("gemini"),
            anything,
        ]
    )


def without_parser() -> Starlette:
    """Any server that has no parser for its model's tool calls, here GLM's."""

    def chat(request: ChatRequest) -> Response:
        tokens = ANSWER
        if request.tools and not request.has_calls:
            pairs = [
                ("<arg_key>", key, "</arg_key>", "<arg_value>", value, "</arg_value>")
                for key, value in _ARGUMENTS.items()
            ]
            tokens = [
                *_BEFORE_CALL,
                "<tool_call>",
                next(iter(request.tools)),
                *itertools.chain(*pairs),
                "</tool_call>",
            ]
        if not request.stream:
            return _completion(request, {"content": "".join(tokens)}, "stop")
        deltas = [{"role": "assistant"}, *({"content": token} for token in tokens)]
        return _events([*(_chunk(request, delta) for delta in deltas), _chunk(request, {}, "stop")])

    return Starlette(routes=[_post("/v1/chat/completions", chat), _models("glm")])


def _post(path: str, handler: Handler) -> Route:
    async def endpoint(request: Request) -> Response:
        return handler(ChatRequest(await request.json()))

    return Route(path, endpoint, methods=["POST"])


def _models(name: str, headers: dict[str, str] | None = None) -> Route:
    listing = {
        "object": "list",
        "data": [{"id": name, "object": "model", "created": 0, "owned_by": "stand-in"}],
    }
    return Route("/v1/models", lambda _: JSONResponse(listing, headers=headers))


def _chunk(request: ChatRequest, delta: Json, finish: str | None = None, **more: Any) -> Json:
    envelope = {
        "id": "chatcmpl-demo",
        "object": "chat.completion.chunk",
        "created": 1775500000,
        "model": request.model,
    }
    return {**envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **more}


def _trailer(request: ChatRequest) -> Json:
    return _chunk(request, {}, choices=[], usage=_usage(12, len(ANSWER)))


def _completion(
    request: ChatRequest,
    message: Json,
    reason: str,
    headers: dict[str, str] | None = None,
    **more: Any,
) -> Response:
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    return JSONResponse(
        _trailer(request) | {"object": "chat.completion", "choices": [choice], **more},
        headers=headers,
    )


def _call(name: str, arguments: str) -> Json:
    return {"id": "call_1", "type": "function", "function": {"name": name, "arguments": arguments}}


def _usage(prompt: int, completion: int) -> Json:
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
    }


def _events(chunks: Iterable[Json | None], headers: dict[str, str] | None = None) -> Response:
    """None is a token's worth of silence."""
    events = [b"data: %b\n\n" % jsonio.write(chunk) if chunk else b"" for chunk in chunks]
    return EventSourceResponse(_slowly([*events, b"data: [DONE]\n\n"]), headers=headers, ping=0)


async def _slowly(pieces: Iterable[bytes]) -> AsyncIterator[bytes]:
    for piece in pieces:
        await asyncio.sleep(_TOKEN_SECONDS)
        yield piece
