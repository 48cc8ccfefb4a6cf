"""Turns a Responses request's tools into chat functions, and finds the tool that a call means."""

from typing import Any, NamedTuple

from proxy.core.clients.bridging import cannot_express, quote_type
from proxy.core.model.failure import Failure, bad_request
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

INPUT = "input"  # the one argument of a custom tool
TOOL_SEARCH = "tool_search"  # the type of that tool, and its name as a function

_FUNCTION_TYPES = ("function", "custom")  # these become chat functions
_RUN_BY_CLIENT = ("local_shell", "shell", "apply_patch", "computer", "computer_use_preview")
_FUNCTION_KEYS = ("description", "parameters", "strict")
_CUSTOM_SCHEMA = {"type": "object", "properties": {INPUT: {"type": "string"}}, "required": [INPUT]}


class Tool(NamedTuple):
    """A tool as the client knows it."""

    name: str
    namespace: str = ""
    type: str = "function"


class Toolbox:
    """The tools of one request. Chat has no namespaces, so each tool gets a flat name there."""

    def __init__(self, tools: list[Any]) -> None:
        self.hosted_types: list[str] = []  # the types that were left out
        self.echoed_tools: list[Json] = []
        self._functions: list[Json] = []
        self._by_chat_name: dict[str, Tool] = {}
        self._chat_names: dict[tuple[str, str], str] = {}  # by namespace and name
        tools = [as_object(tool) for tool in tools]
        self._top_level_names = {_name_of(tool) for tool in tools if _becomes_function(tool)}
        for tool in tools:
            if tool.get("type") == "namespace":
                self._add_namespace(tool)
            else:
                self._add(tool)
            if tool["type"] == "namespace" or _becomes_function(tool):
                self.echoed_tools.append(_echoed(tool))

    def chat_name(self, members: Json) -> str:
        """The flat name for a tool, a call or a choice. A past call's tool may not be on offer."""
        namespace = as_text(members.get("namespace"))
        name = _name_of(members)
        return self._chat_names.get((namespace, name), _flat_name(namespace, name))

    def chat_names_of(self, tools: list[Any]) -> list[str]:
        """The flat names of these tools, and of those in these namespaces."""
        names = []
        for tool in map(as_object, tools):
            if tool.get("type") != "namespace":
                names.append(self.chat_name(tool))
            for inner in as_list(tool.get("tools")):
                names.append(self.chat_name(as_object(inner) | {"namespace": tool.get("name")}))
        return names

    def tool_for(self, chat_name: str) -> Tool:
        """The tool that the model means by this name."""
        return self._by_chat_name.get(chat_name, Tool(chat_name))

    def chat_members(self, choice: Any) -> Json:
        """The chat request's `tools` and `tool_choice`, given the client's `tool_choice`."""
        if not isinstance(choice, dict):
            return self._offer_all(choice)
        if choice.get("type") == "allowed_tools":
            # Few servers know this form, so the other tools are not offered at all.
            functions = self._allowed_functions(as_list(choice.get("tools")))
            if functions:
                return {"tools": functions, "tool_choice": choice.get("mode")}
            if choice.get("mode") != "required":
                return {}
        kind = as_text(choice.get("type"))
        if kind not in _FUNCTION_TYPES:
            raise cannot_bridge("tool_choice", f"a forced tool of type {quote_type(kind)}")
        forced = {"type": "function", "function": {"name": self.chat_name(choice)}}
        return {"tools": self._functions, "tool_choice": forced}

    def _offer_all(self, mode: Any) -> Json:
        if self._functions:
            return {"tools": self._functions, "tool_choice": mode}
        if mode == "required":
            what = "a required tool, when only hosted tools are offered"
            raise cannot_bridge("tool_choice", what)
        return {}

    def _allowed_functions(self, allowed: list[Any]) -> list[Json]:
        names = set()
        namespaces = set()
        for entry in map(as_object, allowed):
            names.add(self.chat_name(entry))
            if entry.get("type") == "namespace" and as_text(entry.get("name")):
                namespaces.add(entry["name"])
        for chat_name, tool in self._by_chat_name.items():
            if tool.namespace in namespaces:
                names.add(chat_name)
        return [each for each in self._functions if each["function"]["name"] in names]

    def _add_namespace(self, namespace: Json) -> None:
        name = as_text(namespace.get("name"))
        introduction = as_text(namespace.get("description"))
        for tool in as_list(namespace.get("tools")):
            self._add(as_object(tool), name, introduction)
            introduction = ""  # the model needs to read it only once

    def _add(self, tool: Json, namespace: str = "", introduction: str = "") -> None:
        _check_tool(tool)
        kind = tool["type"]
        if not _becomes_function(tool):
            self.hosted_types.append(kind)
            return
        name = _name_of(tool)
        if (namespace, name) in self._chat_names:
            return
        chat_name = self._unused_name(namespace, name)
        self._functions.append(_chat_function(tool, chat_name, introduction))
        self._by_chat_name[chat_name] = Tool(name, namespace, kind)
        self._chat_names[namespace, name] = chat_name

    def _unused_name(self, namespace: str, name: str) -> str:
        """A tool outside any namespace always keeps its own name."""
        flat_name = _flat_name(namespace, name)
        is_taken = flat_name in self._by_chat_name or flat_name in self._top_level_names
        if namespace and is_taken:
            return f"{flat_name}_{len(self._functions)}"
        return flat_name


def cannot_bridge(field: str, what: str = "") -> Failure:
    return cannot_express("/v1/responses", field, what)


def _becomes_function(tool: Json) -> bool:
    if tool.get("type") == TOOL_SEARCH:
        return tool.get("execution") == "client"
    return tool.get("type") in _FUNCTION_TYPES


def _name_of(tool: Json) -> str:
    if tool.get("type") == TOOL_SEARCH:
        return TOOL_SEARCH
    return as_text(tool.get("name"))


def _echoed(tool: Json) -> Json:
    if tool["type"] == "function":
        return dict.fromkeys(_FUNCTION_KEYS) | tool
    return tool


def _flat_name(namespace: str, name: str) -> str:
    if namespace:
        return f"{namespace}__{name}"
    return name


def _check_tool(tool: Json) -> None:
    kind = as_text(tool.get("type"))
    lacks_name = kind in _FUNCTION_TYPES and not as_text(tool.get("name"))
    if not kind or lacks_name:
        message = "each of 'tools' needs a 'type', and a function a 'name' beside it"
        raise bad_request(message, param="tools")
    environment = as_object(tool.get("environment"))
    is_in_container = as_text(environment.get("type")).startswith("container")
    if kind in _RUN_BY_CLIENT and not is_in_container:
        raise cannot_bridge("tools", f"a tool of type {kind!r}; offer it as a function")


def _chat_function(tool: Json, chat_name: str, introduction: str) -> Json:
    function: Json = {"name": chat_name}
    for key in _FUNCTION_KEYS:
        if tool.get(key) is not None:
            function[key] = tool[key]
    paragraphs = [introduction, as_text(tool.get("description"))]
    if tool["type"] == "custom":
        function["parameters"] = _CUSTOM_SCHEMA
        paragraphs.append(_input_note(as_object(tool.get("format"))))
    # Older llama.cpp needs a description, even an empty one.
    function["description"] = "\n\n".join(filter(None, paragraphs))
    function.setdefault("parameters", {"type": "object", "properties": {}})
    return {"type": "function", "function": function}


def _input_note(input_format: Json) -> str:
    """Tells the model how to call a custom tool."""
    note = f'Put the whole input, as plain text, into the argument "{INPUT}".'
    grammar = as_text(input_format.get("definition"))
    if not grammar:
        return note
    syntax = as_text(input_format.get("syntax"))
    return f"{note} It must follow this {syntax} grammar:\n{grammar}"
