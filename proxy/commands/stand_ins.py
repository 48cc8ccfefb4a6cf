"""Stand-ins for faulty servers. Each gives one fixed answer, in its server's wire format.

LocalAI's follows the source of 4.1.3, llama.cpp's a recording of build 6441, and OVAI's a
recording of 0.20.0.
"""

import re

from starlette.applications import Starlette
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from proxy.commands import stand_in_wire as wire
from proxy.core.model.request import ChatRequest
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json

ANSWER = ["High", " t", "ide", " is", " at", " noon", ",", " so", " sail", " by", " ten", "."]
THOUGHT = ["Check", " the", " chart", "."]

_ANSWER_USAGE = wire.usage(len(ANSWER))
_BEFORE_CALL = ["Let", " me", " look", "."]
_ARGUMENTS = {"port": "Hull"}
_LLAMACPP_HEADERS = {"server": "llama.cpp"}
_OVAI_FINGERPRINT = {"system_fingerprint": "fp_gemini"}
_RESULT_WITHOUT_CALL = (
    "Please ensure that function response turn comes immediately after a function call turn."
)


def localai() -> Starlette:
    """Sends the first token twice, and the text before a tool call again."""
    routes = [
        wire.post_route("/v1/chat/completions", _localai_chat),
        wire.models_route("localai"),
        Route("/version", lambda _: JSONResponse({"version": "v4.1.3 (stand-in)"})),
    ]
    return Starlette(routes=routes)


def _localai_chat(request: ChatRequest) -> Response:
    if request.tools:
        tokens = _BEFORE_CALL
        finish = "tool_calls"
    else:
        tokens = ANSWER[: request.max_tokens]
        finish = "stop"  # also at the token limit
    arguments = jsonio.write_text(_ARGUMENTS)

    if not request.stream:
        message: Json = {"content": "".join(tokens)}
        if request.tools:
            message["tool_calls"] = [wire.tool_call(_first_tool(request), arguments)]
        return JSONResponse(wire.completion(request, message, finish, usage=_ANSWER_USAGE))

    with_echo = [tokens[0], *tokens]
    deltas: list[Json] = [{"role": "assistant", "content": None}]
    deltas.extend({"content": token} for token in with_echo)
    if request.tools:
        start = wire.tool_call(_first_tool(request), "") | {"index": 0}
        rest = start | {"function": {"arguments": arguments}}
        deltas.append({"role": "assistant", "content": None, "tool_calls": [start]})
        deltas.append({"role": "assistant", "content": "".join(with_echo), "tool_calls": [rest]})
    chunks = [wire.chunk(request, delta, usage=wire.usage(0, prompt_tokens=0)) for delta in deltas]
    chunks.append(wire.chunk(request, {"content": None}, finish, usage=wire.usage(len(tokens))))
    return wire.event_stream(chunks)


def llamacpp() -> Starlette:
    """Leaks `<think`, streams the reasoning, and then holds the whole answer back."""
    routes = [
        wire.post_route("/v1/chat/completions", _llamacpp_chat),
        wire.post_route("/v1/completions", _llamacpp_raw),
        wire.post_route("/tokenize", _llamacpp_tokenize),
        wire.post_route("/apply-template", lambda _: JSONResponse({"prompt": "…"})),
        wire.models_route("granite", _LLAMACPP_HEADERS),
    ]
    return Starlette(routes=routes)


def _llamacpp_chat(request: ChatRequest) -> Response:
    if not request.stream:
        message = {"reasoning_content": "".join(THOUGHT), "content": "".join(ANSWER)}
        completion = wire.completion(request, message, "stop", usage=_ANSWER_USAGE)
        return JSONResponse(completion, headers=_LLAMACPP_HEADERS)

    deltas: list[Json] = [{"role": "assistant", "content": None}, {"content": "<think"}]
    deltas.extend({"reasoning_content": token} for token in THOUGHT)
    start = [wire.chunk(request, delta) for delta in deltas]
    silence = [wire.PAUSE] * len(ANSWER)
    end = [
        wire.chunk(request, {"content": "".join(ANSWER)}),
        wire.chunk(request, {}, "stop"),
        _usage_chunk(request),
    ]
    return wire.event_stream([*start, *silence, *end], _LLAMACPP_HEADERS)


def _llamacpp_raw(request: ChatRequest) -> Response:
    all_tokens = ["<think", ">", *THOUGHT, "</think>", "<response>", *ANSWER, "</response>"]
    tokens = all_tokens[: request.max_tokens]
    finish = "stop" if tokens == all_tokens else "length"
    chunks = [_text_chunk(request, token) for token in tokens]
    chunks.append(_text_chunk(request, "", finish) | {"usage": wire.usage(len(tokens))})
    return wire.event_stream(chunks, _LLAMACPP_HEADERS)


def _text_chunk(request: ChatRequest, text: str, finish: str | None = None) -> Json:
    choice = {"index": 0, "text": text, "finish_reason": finish}
    return wire.chunk(request, {}, object="text_completion", choices=[choice])


def _llamacpp_tokenize(request: ChatRequest) -> Response:
    longest_first = sorted(ANSWER, key=len, reverse=True)
    token_or_character = "|".join(map(re.escape, longest_first)) + "|."
    pieces = re.findall(token_or_character, str(request.body.get("content")), re.DOTALL)
    tokens = [{"id": number, "piece": piece} for number, piece in enumerate(pieces)]
    return JSONResponse({"tokens": tokens})


def ovai() -> Starlette:
    """Streams only empty deltas on /v1, which also refuses images and drops earlier calls.

    On /api/chat a streamed answer is misfiled as thinking, unless `think` is null. On both routes,
    what a streamed event lacks is left over from the one before.
    """
    routes = [
        wire.post_route("/v1/chat/completions", _ovai_chat),
        wire.post_route("/api/chat", _ovai_native_chat),
        wire.models_route("gemini"),
        Route("/{path:path}", lambda _: PlainTextResponse("Ollama is running")),
    ]
    return Starlette(routes=routes)


def _ovai_chat(request: ChatRequest) -> Response:
    if request.has_images:
        return JSONResponse({"error": "missing comma in data URI"}, 400)
    if request.has_calls:
        return JSONResponse({"error": _RESULT_WITHOUT_CALL}, 400)
    events = _gemini_events(request)
    if not request.stream:
        completion = wire.completion(request, _merged(events), "stop", usage=_ANSWER_USAGE)
        return JSONResponse(completion | _OVAI_FINGERPRINT)

    deltas = _with_leftovers(events)
    thinks = request.body.get("reasoning_effort") != "none"
    if thinks:
        empty = {"content": ""}
        emptied = [delta | empty for delta in deltas]
        deltas = [empty, empty, *emptied]
    chunks = [wire.chunk(request, {"role": "assistant", **delta}) for delta in deltas]
    chunks[-1]["choices"][0]["finish_reason"] = "stop"
    if request.wants_usage:
        chunks.append(_usage_chunk(request))
    return wire.event_stream(chunk | _OVAI_FINGERPRINT for chunk in chunks)


def _ovai_native_chat(request: ChatRequest) -> Response:
    if not _has_only_string_arguments(request):
        return JSONResponse({"error": "cannot unmarshal an argument that is not a string"}, 400)
    events = _gemini_events(request)
    if request.stream:
        messages = _with_leftovers(events)
    else:
        messages = [_merged(events)]
    is_misfiled = request.stream and request.body.get("think", False) is not None

    lines: list[Json] = []
    for members in messages:
        message = {"role": "assistant", **members}
        if is_misfiled:
            message["thinking"] = message["content"]
            message["content"] = ""
        lines.append({"model": request.model, "message": message, "done": False})
    lines[-1].update(
        done=True, done_reason="stop", prompt_eval_count=wire.PROMPT_TOKENS, eval_count=len(ANSWER)
    )
    return wire.json_lines(lines)


def _has_only_string_arguments(request: ChatRequest) -> bool:
    for message in request.body["messages"]:
        for call in message.get("tool_calls", ()):
            values = call["function"]["arguments"].values()
            if not all(isinstance(value, str) for value in values):
                return False
    return True


def _gemini_events(request: ChatRequest) -> list[Json]:
    """What Gemini sends to OVAI."""
    if not request.tools or request.has_calls:
        return [{"content": "".join(ANSWER[:7])}, {"content": "".join(ANSWER[7:])}]
    call = {"function": {"name": _first_tool(request), "arguments": _ARGUMENTS}}
    return [{"content": "".join(_BEFORE_CALL)}, {"tool_calls": [call]}, {}]


def _merged(events: list[Json]) -> Json:
    message: Json = {}
    for event in events:
        message.update(event)
    message["content"] = "".join(event.get("content", "") for event in events)
    return message


def _with_leftovers(events: list[Json]) -> list[Json]:
    messages = []
    message: Json = {}
    for event in events:
        message = message | event
        messages.append(message)
    return messages


def without_parser() -> Starlette:
    """Any server that has no parser for its model's tool calls, here GLM's."""
    routes = [wire.post_route("/v1/chat/completions", _glm_chat), wire.models_route("glm")]
    return Starlette(routes=routes)


def _glm_chat(request: ChatRequest) -> Response:
    tokens = ANSWER
    if request.tools and not request.has_calls:
        tokens = _BEFORE_CALL + _glm_call_tokens(_first_tool(request))
    if not request.stream:
        message = {"content": "".join(tokens)}
        return JSONResponse(wire.completion(request, message, "stop", usage=_ANSWER_USAGE))

    chunks = [wire.chunk(request, {"role": "assistant"})]
    chunks.extend(wire.chunk(request, {"content": token}) for token in tokens)
    chunks.append(wire.chunk(request, {}, "stop"))
    return wire.event_stream(chunks)


def _glm_call_tokens(name: str) -> list[str]:
    tokens = ["<tool_call>", name]
    for key, value in _ARGUMENTS.items():
        tokens.extend(["<arg_key>", key, "</arg_key>", "<arg_value>", value, "</arg_value>"])
    tokens.append("</tool_call>")
    return tokens


def _first_tool(request: ChatRequest) -> str:
    return next(iter(request.tools))


def _usage_chunk(request: ChatRequest) -> Json:
    return wire.chunk(request, {}, choices=[], usage=_ANSWER_USAGE)
