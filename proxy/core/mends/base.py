"""What a mend is: a pure function that turns a refused request into one that servers take, how
much that gives up, and the phrases in which servers are known to ask for it.

Phrases are only a shortcut. A mend whose `loss` allows it is also tried as a guess.

To write `phrases`, paste the telling part of each server's error as it stands:

    phrases = ("Invalid 'messages[...].role'", "`tools` must not be an empty array")

A phrase is plain text, and may stand anywhere in the error. One that is found is enough. Case,
quotation marks, JSON escapes and the amount of white space do not matter. Write "..." for a part
that varies: it stands for up to 60 characters of any text, or for none.

Use `phrase_regex` only for what a phrase cannot say, such as "any number but 0". It is sought in
`Refusal.text`, which has single spaces and no quotation marks or backslashes, so it must match
none. Its case does not matter. It must take linear time, since an error may quote a whole request.

A mend's docstring is its page in the manual: a short summary, then paragraphs that open with
"Refusal:" and "Gives up:". Its `example` is run to make the before and after on that page.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeAlias

from proxy.core.mends.loss import Loss
from proxy.core.mends.refusal import Refusal
from proxy.core.model.documented import Documented
from proxy.core.text.jsonio import Json, as_list, as_object

# What a mend has read from a refusal and needs in order to work, such as the names of fields.
Details: TypeAlias = tuple[str, ...]

_SYSTEM_ROLES = ("system", "developer")  # llama.cpp takes the one for the other


class MendExample(NamedTuple):
    refusal: str  # empty for a mend that is only guessed
    request: Json


class Mend(Documented):
    """One way to change a request that a server has refused."""

    name: ClassVar[str]
    loss: ClassVar[Loss]
    phrases: ClassVar[tuple[str, ...]] = ()
    phrase_regex: ClassVar[str] = ""
    example: ClassVar[MendExample]

    # Whether it goes by `Refusal.fields` instead of phrases.
    reads_fields: ClassVar[bool] = False
    # The details where there is no refusal to read. With None it is never guessed.
    configured_details: ClassVar[Details] = ()
    guessed_details: ClassVar[Details | None] = ()
    # The rule that does its part on the reply. It runs with the mend, and if off, so is the mend.
    needs_rule: ClassVar[str] = ""
    # What setting it to `true` does, as the log puts it.
    effect_when_always_on: ClassVar[str] = "changes every request that has this shape"

    def recognises(self, refusal: Refusal) -> bool:
        if self.phrase_regex and refusal.search(self.phrase_regex):
            return True
        return any(refusal.has_phrase(phrase) for phrase in self.phrases)

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        """What `apply` must know of the refusal, or None if it is about something else."""
        if self.recognises(refusal):
            return ()
        return None

    def apply(self, body: Json, details: Details) -> Json:
        """Return the mended request, and leave `body` as it is.

        Applying it a second time changes nothing more.
        """
        raise NotImplementedError

    def loss_for(self, body: Json, details: Details) -> Loss:
        """What `apply` gives up of this request, which may be less than `loss`."""
        return self.loss

    def advice(self, details: Details) -> str:
        """What the log says once, in place of the usual line on the round trip."""
        return ""


def messages(body: Json) -> list[Json]:
    return as_list(body.get("messages"))


def is_system(message: Json) -> bool:
    return message.get("role") in _SYSTEM_ROLES


def is_well_formed(body: Json) -> bool:
    """Mends rely on every message being an object."""
    return all(isinstance(message, dict) for message in messages(body))


def map_messages(body: Json, change: Callable[[Json], Json]) -> Json:
    if not messages(body):
        return body
    return body | {"messages": [change(message) for message in messages(body)]}


def map_calls(body: Json, change: Callable[[Json], Json]) -> Json:
    """Change each tool call in the history."""

    def change_call(call: Any) -> Any:
        if not as_object(call):
            return call
        return change(call)

    def change_message(message: Json) -> Json:
        calls = as_list(message.get("tool_calls"))
        if not calls:
            return message
        return message | {"tool_calls": [change_call(call) for call in calls]}

    return map_messages(body, change_message)


def map_functions(body: Json, change: Callable[[Json], Json]) -> Json:
    """Change the `function` of each tool that the request offers."""

    def change_tool(tool: Any) -> Any:
        function = function_of(tool)
        if not function:
            return tool
        return tool | {"function": change(function)}

    tools = as_list(body.get("tools"))
    if not tools:
        return body
    return body | {"tools": [change_tool(tool) for tool in tools]}


def function_of(tool_or_call: Any) -> Json:
    """Empty if it is missing or malformed."""
    return as_object(as_object(tool_or_call).get("function"))


def without(members: Json, *keys: str) -> Json:
    return {key: value for key, value in members.items() if key not in keys}


def message_with_call(call_id: str = "a1b2c3d4e", arguments: str = "{}", **members: object) -> Json:
    """An assistant's message, for a mend's example."""
    call = {"id": call_id, "function": {"name": "tide", "arguments": arguments}}
    return {"role": "assistant", **members, "tool_calls": [call]}


def said(role: str, content: Any) -> Json:
    return {"role": role, "content": content}


def result_of_call(content: Any = "12:00", call_id: str = "a1b2c3d4e") -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": content}
