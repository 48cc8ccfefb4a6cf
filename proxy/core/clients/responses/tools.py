"""A Responses request's tools as chat functions, and the table by which their calls find the way back."""

from typing import Any, NamedTuple

from proxy.core.model.failure import Failure, bad_request
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

INPUT = "input"  # the one argument of a custom tool

_OWN = ("function", "custom")
_RUN_BY_CLIENT = ("local_shell", "shell", "apply_patch", "computer", "computer_use_preview")
_FUNCTION_KEYS = ("description", "parameters", "strict")
_CUSTOM_SCHEMA = {"type": "object", "properties": {INPUT: {"type": "string"}}, "required": [INPUT]}


class Tool(NamedTuple):
    name: str
    namespace: str = ""
    is_custom: bool = False


class Toolbox:
    def __init__(self, tools: list[Any]) -> None:
        self.functions: list[Json] = []
        self.hosted: list[str] = []  # the types that were left out
        self.kept = [tool for tool in tools if as_object(tool).get("type") in (*_OWN, "namespace")]
        self._by_name: dict[str, Tool] = {}
        self._names: dict[tuple[str, str], str] = {}
        self._plain_names = {
            as_text(tool.get("name")) for tool in self.kept if tool["type"] in _OWN
        }
        for tool in map(as_object, tools):
            if tool.get("type") != "namespace":
                self._add(tool)
                continue
            for position, inner in enumerate(as_list(tool.get("tools"))):
                self._add(
                    as_object(inner),
                    as_text(tool.get("name")),
                    "" if position else as_text(tool.get("description")),
                )

    def chat_name(self, members: Json) -> str:
        """Of a tool, a call or a choice. One from the history may no longer be offered."""
        namespace, name = as_text(members.get("namespace")), as_text(members.get("name"))
        return self._names.get((namespace, name)) or (f"{namespace}__{name}" if namespace else name)

    def called(self, chat_name: str) -> Tool:
        return self._by_name.get(chat_name) or Tool(chat_name)

    def choice(self, choice: Any) -> Json:
        """The members of the chat request."""
        if not isinstance(choice, dict):
            if choice == "required" and not self.functions:
                raise cannot_express(
                    "tool_choice", "a required tool, when only hosted tools are offered"
                )
            return {"tools": self.functions, "tool_choice": choice} if self.functions else {}
        if (
            choice.get("type") == "allowed_tools"
        ):  # few servers know this form, so the others are not offered
            allowed = {self.chat_name(as_object(tool)) for tool in as_list(choice.get("tools"))}
            spaces = {
                as_object(tool).get("name")
                for tool in as_list(choice.get("tools"))
                if _is_namespace(tool)
            }
            allowed |= {name for name, tool in self._by_name.items() if tool.namespace in spaces}
            if functions := [
                each for each in self.functions if each["function"]["name"] in allowed
            ]:
                return {"tools": functions, "tool_choice": choice.get("mode")}
            if choice.get("mode") != "required":
                return {}
        if choice.get("type") not in _OWN:
            raise cannot_express(
                "tool_choice", f"a forced tool of type {as_text(choice.get('type'))[:60]!r}"
            )
        named = {"type": "function", "function": {"name": self.chat_name(choice)}}
        return {"tools": self.functions, "tool_choice": named}

    def _add(self, tool: Json, namespace: str = "", introduction: str = "") -> None:
        kind, name = as_text(tool.get("type")), as_text(tool.get("name"))
        if not kind or (kind in _OWN and not name):
            raise bad_request(
                "each of 'tools' needs a 'type', and a function a 'name' beside it", param="tools"
            )
        is_in_container = as_text(as_object(tool.get("environment")).get("type")).startswith(
            "container"
        )
        if kind in _RUN_BY_CLIENT and not is_in_container:
            raise cannot_express("tools", f"a tool of type {kind!r}; offer it as a function")
        if kind not in _OWN:
            self.hosted.append(kind)
            return
        if (namespace, name) in self._names:
            return
        chat_name = f"{namespace}__{name}" if namespace else name
        if namespace and (chat_name in self._by_name or chat_name in self._plain_names):
            chat_name += f"_{len(self.functions)}"
        function = {"name": chat_name} | {
            key: tool[key] for key in _FUNCTION_KEYS if tool.get(key) is not None
        }
        notes = [introduction, as_text(tool.get("description"))]
        if kind == "custom":
            function["parameters"] = _CUSTOM_SCHEMA
            notes.append(_input_note(as_object(tool.get("format"))))
        function["description"] = "\n\n".join(filter(None, notes))  # older llama.cpp needs one
        function.setdefault("parameters", {"type": "object", "properties": {}})
        self.functions.append({"type": "function", "function": function})
        self._by_name[chat_name], self._names[namespace, name] = (
            Tool(name, namespace, kind == "custom"),
            chat_name,
        )


def cannot_express(field: str, what: str = "") -> Failure:
    message = f"ssefix serves this upstream's /v1/responses from chat completions, which cannot express {what or repr(field)}"
    return bad_request(message, "unsupported_parameter", param=field)


def _is_namespace(tool: Any) -> bool:
    return as_object(tool).get("type") == "namespace" and bool(as_text(tool.get("name")))


def _input_note(form: Json) -> str:
    note = f'Put the whole input, as plain text, into the argument "{INPUT}".'
    grammar = as_text(form.get("definition"))
    return (
        f"{note} It must follow this {as_text(form.get('syntax'))} grammar:\n{grammar}"
        if grammar
        else note
    )
