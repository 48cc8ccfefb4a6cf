"""Adds a stream's chunks up to one `chat.completion`."""

from typing import Any

from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import over_limit
from proxy.core.model.limits import Limits
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object

# A string under one of these keys replaces the one before it. Any other is appended.
_REPLACED_KEYS = frozenset({"role", "id", "type", "format"})
# A message with none of these has an empty `content`, in place of null.
_CONTENT_ALTERNATIVES = ("tool_calls", "refusal", "audio")


class _StringPieces(list[str]):
    """The pieces of one string, joined once at the end."""


class Assembler:
    """Takes chunks in their order. Throughout, a null never replaces an earlier value."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._size = 0
        self._top_level: Json = {}
        self._choices: dict[int, Json] = {}
        self._calls: dict[int, dict[str, Json]] = {}  # by the choice's index, then the call's

    def add(self, chunk: Chunk) -> None:
        for key, value in chunk.body.items():
            if value is not None or key not in self._top_level:
                self._top_level[key] = value
        if chunk.choice is None:
            return
        self._size += len(jsonio.write(chunk.delta))
        self._size += len(jsonio.write(chunk.choice.get("logprobs")))
        if self._size > self._limits.max_event_bytes:
            raise over_limit("the whole answer", self._limits, "max_event_bytes")

        if chunk.index not in self._choices:
            self._choices[chunk.index] = {"index": chunk.index, "message": {"content": None}}
        choice = self._choices[chunk.index]
        delta = dict(chunk.delta)
        if as_list(delta.get("tool_calls")):
            self._add_calls(chunk.index, delta.pop("tool_calls"))
        _merge(choice["message"], delta)

        other_members = chunk.choice_extras | {"finish_reason": chunk.finish}
        other_members.pop("message", None)  # beside a delta, it must not replace the repaired one
        for key, value in other_members.items():
            if key == "logprobs":
                _merge(choice, {key: value})
            elif value is not None or key not in choice:
                choice[key] = value

    def completion(self) -> Json:
        choices = [self._whole_choice(index) for index in sorted(self._choices)]
        return {**self._top_level, "object": "chat.completion", "choices": choices}

    def _add_calls(self, choice_index: int, entries: list[Any]) -> None:
        calls = self._calls.setdefault(choice_index, {})
        for entry in entries:
            members = dict(as_object(entry))
            call_index = members.pop("index", len(calls))
            call = calls.setdefault(str(call_index), {})
            _merge(call, members)

    def _whole_choice(self, index: int) -> Json:
        choice = _joined(self._choices[index])
        message = choice["message"]
        if index in self._calls:
            message["tool_calls"] = [_joined(call) for call in self._calls[index].values()]
        has_alternative = any(message.get(key) for key in _CONTENT_ALTERNATIVES)
        if message["content"] is None and not has_alternative:
            message["content"] = ""
        return choice


def _merge(total: Json, delta: Json) -> None:
    """Strings and lists are appended, objects are merged, and other values are replaced."""
    for key, value in delta.items():
        so_far = total.get(key)
        if isinstance(value, str) and key not in _REPLACED_KEYS:
            if not isinstance(so_far, _StringPieces):
                total[key] = _StringPieces()
            total[key].append(value)
        elif isinstance(value, dict):
            if not isinstance(so_far, dict):
                total[key] = {}
            _merge(total[key], value)
        elif isinstance(value, list):
            if type(so_far) is not list:  # `isinstance` would take a string's pieces for a list
                total[key] = []
            total[key].extend(value)
        elif value is not None or key not in total:
            total[key] = value


def _joined(total: Json) -> Json:
    """A copy in which the pieces of each string are joined."""
    joined: Json = {}
    for key, value in total.items():
        if isinstance(value, _StringPieces):
            joined[key] = "".join(value)
        elif type(value) is dict:
            joined[key] = _joined(value)
        else:
            joined[key] = value
    return joined
