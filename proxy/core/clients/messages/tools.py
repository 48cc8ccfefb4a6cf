"""Turns a Messages request's tools into chat functions."""

from typing import Any

from proxy.core.clients.bridging import cannot_express, quote_type, without_nulls
from proxy.core.model.failure import Failure, bad_request
from proxy.core.text.jsonio import Json, as_object, as_text

# The types of Anthropic's built-in tools begin so. Only its models know their schemas.
_RUN_BY_CLIENT = ("agent_toolset", "bash", "browser", "computer", "memory", "text_editor")
_MODES = {"auto": "auto", "any": "required", "none": "none"}
_NO_PARAMETERS = {"type": "object", "properties": {}}


class ToolList:
    """The tools of one request."""

    def __init__(self, tools: list[Any]) -> None:
        self.hosted_types: list[str] = []  # of those that are left out
        self._functions: dict[str, Json] = {}  # by name
        self._hosted_names: set[str] = set()
        for tool in tools:
            self._add(as_object(tool))

    def chat_members(self, choice: Json) -> Json:
        """The chat request's members about tools, given the client's `tool_choice`."""
        if not self._functions:
            if self.hosted_types and choice.get("type") != "none":
                kind = quote_type(self.hosted_types[0])
                raise cannot_bridge("tools", f"a request whose only tools are the server's: {kind}")
            if choice.get("type") in ("any", "tool"):
                raise bad_request("this 'tool_choice' needs 'tools'", param="tool_choice")
            return {}
        members: Json = {"tools": list(self._functions.values())}
        if choice:
            members["tool_choice"] = self._chat_choice(choice)
        if choice.get("disable_parallel_tool_use"):
            members["parallel_tool_calls"] = False
        return members

    def _chat_choice(self, choice: Json) -> str | Json:
        kind = as_text(choice.get("type"))
        name = as_text(choice.get("name"))
        if kind in _MODES:
            return _MODES[kind]
        if kind != "tool" or not name:
            message = "'tool_choice' needs the type auto, any or none, or tool and a 'name'"
            raise bad_request(message, param="tool_choice")
        if name in self._hosted_names:
            raise cannot_bridge("tool_choice", f"a forced tool of the server's: {quote_type(name)}")
        return {"type": "function", "function": {"name": name}}

    def _add(self, tool: Json) -> None:
        kind = as_text(tool.get("type")) or "custom"
        name = as_text(tool.get("name"))
        if kind == "custom" or "input_schema" in tool:
            if not name:
                raise bad_request("each of 'tools' needs a 'name'", param="tools")
            self._functions[name] = _chat_function(tool)
        elif kind == "function":
            message = "each of 'tools' needs a 'name' and an 'input_schema', and no 'function'"
            raise bad_request(message, param="tools")
        elif kind.startswith(_RUN_BY_CLIENT):
            what = f"a tool of type {quote_type(kind)}; offer it with an 'input_schema'"
            raise cannot_bridge("tools", what)
        else:
            self.hosted_types.append(kind)
            self._hosted_names.add(name)


def cannot_bridge(field: str, what: str = "") -> Failure:
    return cannot_express("/v1/messages", field, what)


def _chat_function(tool: Json) -> Json:
    function = {
        "name": tool["name"],
        "description": as_text(tool.get("description")),  # older llama.cpp needs one, even empty
        "parameters": tool.get("input_schema") or _NO_PARAMETERS,
        "strict": tool.get("strict"),
    }
    return {"type": "function", "function": without_nulls(function)}
