"""Lays out a chunk as labelled parts, and shortens text, for the terminal and the inspector."""

import enum
from typing import Any, NamedTuple

from proxy.core.model.chunk import Chunk, is_payload
from proxy.core.text import jsonio
from proxy.core.text.jsonio import as_object, as_text


class PartKind(enum.StrEnum):
    REASONING = "reasoning"
    CONTENT = "content"
    REFUSAL = "refusal"
    CALL = "call"
    FINISH = "finish"


class ChunkPart(NamedTuple):
    """One thing that a chunk says. The text of an empty delta, or of an empty call, is ""."""

    kind: PartKind
    text: str


def parts_of(chunk: Chunk) -> list[ChunkPart]:
    """The chunk may be unrepaired, so a member of the wrong type is shown too."""
    parts = []
    if chunk.reasoning:
        parts.append(ChunkPart(PartKind.REASONING, chunk.reasoning))

    content = chunk.delta.get("content")
    is_empty_delta = content == "" and not chunk.has_payload
    if content or is_empty_delta:
        parts.append(ChunkPart(PartKind.CONTENT, _text_or_json(content)))

    refusal = as_text(chunk.delta.get("refusal"))
    if refusal:
        parts.append(ChunkPart(PartKind.REFUSAL, refusal))

    for call in _calls(chunk):
        parts.append(ChunkPart(PartKind.CALL, _call_text(call)))

    if chunk.finish:
        parts.append(ChunkPart(PartKind.FINISH, str(chunk.finish)))
    return parts


def describe_chunk(chunk: Chunk, with_envelope: bool = False) -> str:
    """A chunk in one line: its delta, and the other members that are its own."""
    if with_envelope:
        return jsonio.write_text(chunk.body)
    words = []
    if chunk.choice:
        words.append(jsonio.write_text(chunk.delta))
    else:
        words.append("choices=[]")
    if chunk.index > 0:
        words.append(f"choice={chunk.index}")
    if chunk.finish is not None:
        words.append(f"finish={jsonio.write_text(chunk.finish)}")
    for key, value in (chunk.choice_extras | chunk.extras).items():
        if value is not None:
            words.append(f"{key}={jsonio.write_text(value)}")
    return " ".join(words)


def shortened(text: str, limit: int) -> str:
    """Leaves out the middle of a text that is well over `limit` characters."""
    slack = limit // 4  # leaving out a few characters would save nothing
    if len(text) <= limit + slack:
        return text
    half = limit // 2
    left_out = len(text) - 2 * half
    return f"{text[:half]} …{left_out} more… {text[-half:]}"


def _calls(chunk: Chunk) -> list[Any]:
    calls = chunk.delta.get("tool_calls") or []
    if not isinstance(calls, list):
        calls = [calls]
    of_old_form = chunk.delta.get("function_call")
    if is_payload("function_call", of_old_form):
        return [*calls, {"function": of_old_form}]
    return calls


def _call_text(call: Any) -> str:
    function = as_object(as_object(call).get("function"))
    name = function.get("name")
    arguments = _text_or_json(function.get("arguments") or "")
    if name:
        return f"{name} {arguments}"
    return arguments


def _text_or_json(value: Any) -> str:
    if isinstance(value, str):
        return value
    return jsonio.write_text(value)
