"""Adds a stream's chunks up to one `chat.completion`."""

from typing import Any

from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import over_limit
from proxy.core.model.limits import Limits
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object

_NAMES_NOT_TEXT = frozenset(
    {"role", "id", "type", "format"}
)  # a repeat of these replaces; other strings add up


class _Text(list[str]):
    """The pieces of one string, joined once at the end."""


class Assembler:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._size = 0
        self._top: Json = {}
        self._choices: dict[int, Json] = {}
        self._calls: dict[int, dict[str, Json]] = {}

    def add(self, chunk: Chunk) -> None:
        self._top |= {
            key: value
            for key, value in chunk.body.items()
            if value is not None or key not in self._top
        }
        if chunk.choice is None:
            return
        self._size += len(jsonio.write(chunk.delta)) + len(
            jsonio.write(chunk.choice.get("logprobs"))
        )
        if self._size > self._limits.max_event_bytes:
            raise over_limit("the whole answer", self._limits, "max_event_bytes")
        choice = self._choices.setdefault(
            chunk.index, {"index": chunk.index, "message": {"content": None}}
        )
        delta = dict(chunk.delta)
        if as_list(delta.get("tool_calls")):
            calls = self._calls.setdefault(chunk.index, {})
            for entry in map(as_object, delta.pop("tool_calls")):
                call = calls.setdefault(str(entry.get("index", len(calls))), {})
                _add(call, {key: value for key, value in entry.items() if key != "index"})
        _add(choice["message"], delta)
        for key, value in (chunk.choice_extras | {"finish_reason": chunk.finish}).items():
            if key == "logprobs":
                _add(choice, {key: value})
            elif value is not None or key not in choice:
                choice[key] = value

    def completion(self) -> Json:
        choices = {index: _joined(choice) for index, choice in sorted(self._choices.items())}
        for index, calls in self._calls.items():
            choices[index]["message"]["tool_calls"] = [_joined(call) for call in calls.values()]
        for choice in choices.values():
            message = choice["message"]
            if message["content"] is None and not any(
                message.get(key) for key in ("tool_calls", "refusal", "audio")
            ):
                message["content"] = ""
        return {**self._top, "object": "chat.completion", "choices": list(choices.values())}


def _add(total: Json, part: Json) -> None:
    for key, value in part.items():
        known = total.get(key)
        if isinstance(value, str) and key not in _NAMES_NOT_TEXT:
            if not isinstance(known, _Text):
                known = total[key] = _Text()
            known.append(value)
        elif isinstance(value, dict):
            if not isinstance(known, dict):
                known = total[key] = {}
            _add(known, value)
        elif isinstance(value, list):
            if type(known) is not list:
                known = total[key] = []
            known.extend(value)
        elif value is not None or key not in total:
            total[key] = value


def _joined(total: Json) -> Json:
    joined: dict[str, Any] = {}
    for key, value in total.items():
        joined[key] = (
            "".join(value)
            if isinstance(value, _Text)
            else _joined(value)
            if type(value) is dict
            else value
        )
    return joined
