"""A client's chat request: checked once, rewritten as the config asks, and read by the rules."""

import copy
from collections.abc import Collection, Mapping
from functools import cached_property

from msgspec import Struct

from proxy.core.model.failure import bad_request, over_limit
from proxy.core.model.limits import Limits
from proxy.core.model.stop_strings import all_stop_strings
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

_BOM = b"\xef\xbb\xbf"


class Rewrite(Struct, frozen=True):
    """The config's edits to the top-level members of every request to an upstream."""

    drop: tuple[str, ...] = ()
    default: Json = {}
    set: Json = {}


class ChatRequest:
    """A body for `/v1/chat/completions`. While it is unedited, it is sent on as it came."""

    def __init__(self, body: Json, raw: bytes | None = None, dropped: Collection[str] = ()) -> None:
        self.body = body
        self.dropped = dropped  # the fields and kinds of content part that the config leaves out
        self._raw = raw
        self.sent_names: Mapping[str, str] = {}  # the tools that the server knows by another name
        self.size = len(raw or b"")
        tools = jsonio.write(body.get("tools"))
        schemas = tools + jsonio.write(body.get("response_format"))
        self.tools_size = len(tools)
        self.schema_count = schemas.count(b"{")  # at most; those inside others count too
        self.has_schema_references = b'"$ref"' in schemas
        self.model = as_text(body.get("model"))
        self.stream = body.get("stream") is True
        options = as_object(body.get("stream_options"))
        # An unstreamed reply has one place for usage, as a requested usage chunk has.
        self.wants_usage = bool(options.get("include_usage")) or not self.stream
        self.wants_running_usage = self.stream and bool(options.get("continuous_usage_stats"))
        self.choice_count = _first_positive(body, "n", "n_cmpl") or 1
        self.max_tokens = _first_positive(body, "max_completion_tokens", "max_tokens")

    @classmethod
    def parse(cls, data: bytes, limits: Limits) -> "ChatRequest":
        data = data.removeprefix(_BOM)
        body = parse_body(data, limits)
        if not isinstance(body.get("messages"), list):
            raise bad_request("'messages' is required, and must be a list", param="messages")
        if not isinstance(body.get("model"), str | None):
            raise bad_request("'model' must be a string", param="model")
        if not isinstance(body.get("stream"), bool | None):
            raise bad_request("'stream' must be true or false", param="stream")
        return cls(body, data)

    def rewritten(self, rewrite: Rewrite, model: str) -> "ChatRequest":
        has_edits = rewrite.drop or rewrite.default or rewrite.set
        if model == self.model and not has_edits:
            return self
        body = {key: value for key, value in self.body.items() if key not in rewrite.drop}
        if model != self.model:
            body["model"] = model
        for key, value in rewrite.default.items():
            if body.get(key) is None:
                body[key] = value
        body.update(rewrite.set)

        raw = self._raw if body == self.body else None
        request = ChatRequest(body, raw, rewrite.drop)
        request.size = self.size
        if self.wants_usage:
            request.wants_usage = True  # even if the rewrite hides that wish from the server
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

    @property
    def callable_tools(self) -> dict[str, Json]:
        """Those of `tools` that `tool_choice` lets the model call."""
        choice = self.body.get("tool_choice")
        if choice == "none":
            return {}
        if not isinstance(choice, dict):
            return self.tools
        names = _chosen_names(choice)
        chosen = {name: schema for name, schema in self._tools.items() if name in names}
        return self._as_sent(chosen)

    @property
    def has_calls(self) -> bool:
        """Whether the conversation so far has tool calls."""
        messages = as_list(self.body.get("messages"))
        return any(as_object(message).get("tool_calls") for message in messages)

    @property
    def has_prefill(self) -> bool:
        """Whether the client has written the start of the answer itself."""
        messages = as_list(self.body.get("messages"))
        if not messages:
            return False
        last = as_object(messages[-1])
        return last.get("role") == "assistant" and bool(last.get("content"))

    @property
    def has_images(self) -> bool:
        for message in as_list(self.body.get("messages")):
            for part in as_list(as_object(message).get("content")):
                if as_object(part).get("type") == "image_url":
                    return True
        return False

    @property
    def forces_one_tool(self) -> bool:
        """Whether `tool_choice` forces a call of one particular function."""
        return "function" in as_object(self.body.get("tool_choice"))

    @property
    def json_schema(self) -> Json | None:
        """The schema of the answer if it must be JSON, and else None. It may be empty."""
        response_format = as_object(self.body.get("response_format"))
        if response_format.get("type") not in ("json_object", "json_schema"):
            return None
        holder = as_object(response_format.get("json_schema")) or response_format
        return as_object(holder.get("schema"))

    @property
    def stop_strings(self) -> list[str]:
        return all_stop_strings(self.body)

    @cached_property
    def _tools(self) -> dict[str, Json]:
        schemas = {}
        for tool in as_list(self.body.get("tools")):
            function = as_object(as_object(tool).get("function"))
            name = as_text(function.get("name"))
            if name:
                schemas[name] = as_object(function.get("parameters"))
        return schemas

    def _as_sent(self, tools: dict[str, Json]) -> dict[str, Json]:
        if not self.sent_names:
            return tools
        return {self.sent_names.get(name, name): schema for name, schema in tools.items()}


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


def _chosen_names(tool_choice: Json) -> set[str]:
    """A list of allowed tools, and each tool, may be nested under its type's name or be flat."""
    if tool_choice.get("type") == "allowed_tools":
        allowed = as_object(tool_choice.get("allowed_tools")) or tool_choice
        tools = as_list(allowed.get("tools"))
    else:
        tools = [tool_choice]
    names = set()
    for tool in tools:
        function = as_object(tool).get("function") or tool
        names.add(as_text(as_object(function).get("name")))
    return names


def _first_positive(body: Json, *keys: str) -> int | None:
    for key in keys:
        value = body.get(key)
        if type(value) is int and value > 0:
            return value
    return None
