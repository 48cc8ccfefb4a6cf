"""Reads the proxy's stream as the strictest client would. It shares no code with the proxy."""

import json
from dataclasses import dataclass, field


@dataclass
class Choice:
    deltas: list = field(default_factory=list)
    reasoning: str = ""
    raw_calls: list = field(default_factory=list)
    finish: str | None = None

    @property
    def content(self):
        return "".join(self.deltas)

    @property
    def calls(self):
        return [(call["name"], _decoded(call["arguments"])) for call in self.raw_calls]


class Heard:
    """The attributes of the first choice are its own too."""

    def __init__(self, body, wants_usage=False):
        self.body = body
        self.choices = []
        self.usage = None
        self.error = None
        assert body.endswith(b"\n\n") and b"\r" not in body
        events = [
            [ln for ln in block.split(b"\n") if not ln.startswith(b":")]
            for block in body[:-2].split(b"\n\n")
        ]
        assert all(len(lines) == 1 and lines[0].startswith(b"data: ") for lines in events), body
        *payloads, last = [lines[0][6:] for lines in events]
        if last != b"[DONE]":
            self.error = _parse(last)["error"]
            assert {"message", "type", "code"} <= self.error.keys()
        self.chunks = [_parse(payload) for payload in payloads]
        for chunk in self.chunks:
            self._add(chunk, wants_usage)
        assert self.error or (self.choices and all(choice.finish for choice in self.choices))

    def __getattr__(self, name):
        return getattr(self.choices[0] if self.choices else Choice(), name)

    @property
    def message(self):
        choices = [(c.content, c.reasoning, c.calls, c.finish) for c in self.choices]
        return choices, self.usage, bool(self.error)

    def _add(self, chunk, wants_usage):
        assert self.usage is None, "usage must come last"
        assert chunk["id"] == self.chunks[0]["id"] and chunk["object"] == "chat.completion.chunk"
        assert chunk["id"]
        assert chunk["model"]
        assert type(chunk["created"]) is int
        assert "error" not in chunk
        self.usage = chunk.get("usage")
        assert (chunk["choices"] == []) == bool(self.usage and wants_usage)
        for entry in chunk["choices"]:
            delta = entry["delta"]
            opens = entry["index"] == len(self.choices)
            assert delta.get("role") == ("assistant" if opens else None)
            self.choices += [Choice()] * opens
            choice = self.choices[entry["index"]]
            assert choice.finish is None, "a choice goes on after its finish"
            thought = delta.get("reasoning_content") or delta.get("reasoning") or ""
            choice.reasoning += thought
            choice.deltas += [delta["content"] + ""] if delta.get("content") else []
            for call in delta.get("tool_calls") or ():
                _add_call(choice.raw_calls, call)
            choice.finish = entry["finish_reason"]
            reasons = (None, "stop", "length", "tool_calls", "content_filter", "function_call")
            assert choice.finish in reasons
            says_more = thought or delta.get("content") or delta.get("tool_calls")
            assert not (choice.finish and says_more)


def _add_call(calls, entry):
    function = entry.get("function") or {}
    if entry["index"] == len(calls):
        assert (entry["type"] == "function") == bool(function.get("name"))
        assert isinstance(entry["id"], str)
        assert entry["id"] and entry["id"] not in [call["id"] for call in calls]
        calls.append({"id": entry["id"], "name": function.get("name"), "arguments": ""})
    else:
        assert entry.get("id") is None and function.get("name") is None
    calls[entry["index"]]["arguments"] += function.get("arguments", "")


def _parse(payload):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    value = json.loads(payload.decode(), parse_constant=refuse)
    json.dumps(value, ensure_ascii=False).encode()  # fails on half a surrogate pair
    return value


def _decoded(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments
