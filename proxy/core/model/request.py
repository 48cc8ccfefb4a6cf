"""A client's chat request: checked once, rewritten as the config asks, and read by the rules."""

import copy
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from msgspec import Struct

from proxy.core.model.failure import bad_request, over_limit
from proxy.core.model.limits import Limits
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

_BOM = b"\xef\xbb\xbf"


class Rewrite(Struct, frozen=True):
    drop: tuple[str, ...] = ()
    default: Json = {}
    set: Json = {}


class ChatRequest:
    def __init__(self, body: Json, raw: bytes | None = None, dropped: Collection[str] = ()) -> None:
        self.body = body
        self.dropped = dropped
        self._raw = raw
        self.sent_names: Mapping[str, str] = {}  # the tools that the server knows by another name
        self.size = len(raw or b"")
        self.tools_size = len(jsonio.write(body.get("tools")))
        options = as_object(body.get("stream_options"))
        self.model = as_text(body.get("model"))
        self.stream = body.get("stream") is True
        # An unstreamed reply has one place for usage, as a requested usage chunk has.
        self.wants_usage = bool(options.get("include_usage")) or not self.stream
        self.wants_running_usage = self.stream and bool(options.get("continuous_usage_stats"))
        self.choices = _positive(body.get("n")) or _positive(body.get("n_cmpl")) or 1
        self.max_tokens = _positive(body.get("max_completion_tokens")) or _positive(
            body.get("max_tokens")
        )

    @classmethod
    def parse(cls, data: bytes, limits: Limits) -> "ChatRequest":
        data = data.removeprefix(_BOM)
        body = parse_body(data, limits)
        if not isinstance(body.get("messages"), list):
            raise bad_request("'messages' is required, and must be a list", param="messages")
        for key, kind, name in (("model", str, "a string"), ("stream", bool, "true or false")):
            if body.get(key) is not None and not isinstance(body[key], kind):
                raise bad_request(f"'{key}' must be {name}", param=key)
        return cls(body, data)

    def rewritten(self, rewrite: Rewrite, model: str) -> "ChatRequest":
        if model == self.model and not (rewrite.drop or rewrite.default or rewrite.set):
            return self
        body = {key: value for key, value in self.body.items() if key not in rewrite.drop}
        if model != self.model:
            body["model"] = model
        body |= {key: value for key, value in rewrite.default.items() if body.get(key) is None}
        body |= rewrite.set
        request = ChatRequest(body, self._raw if body == self.body else None, rewrite.drop)
        request.size = self.size
        request.wants_usage |= (
            self.wants_usage
        )  # the client's wish holds, though the server is not told of it
        return request

    def encode(self) -> bytes:
        return self._raw or jsonio.write(self.body, self.size)

    def with_sent_names(self, names: Mapping[str, str]) -> "ChatRequest":
        request = copy.copy(self)
        request.sent_names = names
        return request

    @property
    def tool_names(self) -> list[str]:
        return list(self._tools)

    @property
    def tools(self) -> dict[str, Json]:
        """The parameter schema of each declared function, by the name that the server knows."""
        return self._as_sent(self._tools)

    @cached_property
    def _tools(self) -> dict[str, Json]:
        functions = (
            as_object(as_object(tool).get("function")) for tool in as_list(self.body.get("tools"))
        )
        return {
            name: as_object(each.get("parameters"))
            for each in functions
            if (name := as_text(each.get("name")))
        }

    def _as_sent(self, tools: dict[str, Json]) -> dict[str, Json]:
        return (
            {self.sent_names.get(name, name): schema for name, schema in tools.items()}
            if self.sent_names
            else tools
        )

    @property
    def callable_tools(self) -> dict[str, Json]:
        choice = self.body.get("tool_choice")
        if not isinstance(choice, dict):
            return {} if choice == "none" else self.tools
        listed = as_object(choice.get("allowed_tools")) or choice
        allowed = (
            as_list(listed.get("tools")) if choice.get("type") == "allowed_tools" else [choice]
        )
        names = {
            as_text(as_object(as_object(tool).get("function") or tool).get("name"))
            for tool in allowed
        }
        return self._as_sent(
            {name: schema for name, schema in self._tools.items() if name in names}
        )

    @property
    def has_calls(self) -> bool:
        """Whether the conversation so far has tool calls."""
        return any(
            as_object(message).get("tool_calls") for message in as_list(self.body.get("messages"))
        )

    @property
    def has_images(self) -> bool:
        contents = (
            as_list(as_object(message).get("content"))
            for message in as_list(self.body.get("messages"))
        )
        return any(
            as_object(part).get("type") == "image_url" for parts in contents for part in parts
        )

    @property
    def names_a_tool(self) -> bool:
        return "function" in as_object(self.body.get("tool_choice"))

    @property
    def stop_strings(self) -> list[str]:
        stop = self.body.get("stop")
        return [
            text
            for text in (stop if isinstance(stop, list) else [stop])
            if isinstance(text, str) and text
        ]


def parse_body(data: bytes, limits: Limits) -> Json:
    try:
        body, valid = jsonio.read(data.removeprefix(_BOM), limits)
        if not valid:
            data.decode()  # a prompt in another encoding must not be silently garbled
    except jsonio.OverLimit as error:
        raise over_limit(f"{error.what} of the request", limits, error.key, 400) from None
    except ValueError as error:
        raise bad_request(f"the request body is not JSON in UTF-8: {error}") from None
    if not isinstance(body, dict):
        raise bad_request("the request body must be a JSON object")
    return body


def _positive(value: Any) -> int | None:
    return value if type(value) is int and value > 0 else None
