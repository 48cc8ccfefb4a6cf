"""What a mend is: the phrases in which servers refuse a request, and a pure function that turns
that request into one that they take.

To write `phrases`, paste the telling part of each server's error as it stands:

    phrases = ("Invalid 'messages[...].role'", "`tools` must not be an empty array")

A phrase is plain text, and may stand anywhere in the error. One that is found is enough. Case,
quotation marks, JSON escapes and the amount of white space do not matter. Write "..." for a part
that varies: it stands for up to 60 characters of any text, or for none.

Use `phrase_regex` only for what a phrase cannot say, such as "any number but 0". It is sought in
`Refusal.text`, which has single spaces and no quotation marks or backslashes, so it must match
none. Its case does not matter. It must take linear time, since an error may quote a whole request.

A mend's docstring is its page in the manual: a one-line summary, then paragraphs that open with
"Refusal:" and "Gives up:". Its `example` is run to make the before and after on that page.
"""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, TypeAlias

from proxy.core.mends.refusal import Refusal
from proxy.core.model.documented import Documented
from proxy.core.text.jsonio import Json, as_list, as_object

Details: TypeAlias = tuple[str, ...]


class MendExample(NamedTuple):
    refusal: str
    request: Json


class Mend(Documented):
    name: ClassVar[str]
    phrases: ClassVar[tuple[str, ...]] = ()
    phrase_regex: ClassVar[str] = ""
    reads_fields: ClassVar[bool] = False  # it goes by `Refusal.fields`
    is_remembered: ClassVar[bool] = True  # else only a refusal in its own words brings it on
    when_set: ClassVar[str] = (
        "changes every request that has this shape"  # what `true` does, for the log
    )
    example: ClassVar[MendExample]

    def recognises(self, refusal: Refusal) -> bool:
        if self.phrase_regex and refusal.search(self.phrase_regex):
            return True
        return any(refusal.has_phrase(phrase) for phrase in self.phrases)

    def read(self, refusal: Refusal, body: Json) -> Details | None:
        """What `apply` must know of the refusal, or None if it is about something else."""
        return () if self.recognises(refusal) else None

    def apply(self, body: Json, details: Details) -> Json:
        """Leaves `body` as it is. Without details, the config has asked for it. Applied twice, it does no more."""
        raise NotImplementedError

    def keeps_meaning(self, body: Json, details: Details) -> bool:
        """Whether `apply` only spells this request differently.

        Only then may it run ahead of a refusal, from memory: what was learnt may come from another client's mistake.
        """
        return False


def messages(body: Json) -> list[Json]:
    return as_list(body.get("messages"))


def with_messages(body: Json, change: Callable[[Json], Json]) -> Json:
    return body | {"messages": list(map(change, messages(body)))} if messages(body) else body


def with_calls(body: Json, change: Callable[[Json], Json]) -> Json:
    def in_message(message: Json) -> Json:
        calls = [
            change(call) if as_object(call) else call for call in as_list(message.get("tool_calls"))
        ]
        return message | {"tool_calls": calls} if calls else message

    return with_messages(body, in_message)


def without(members: Json, *keys: str) -> Json:
    return {key: value for key, value in members.items() if key not in keys}


def call_turn(call_id: str = "a1b2c3d4e", arguments: str = "{}", **members: object) -> Json:
    """For examples."""
    call = {"id": call_id, "function": {"name": "tide", "arguments": arguments}}
    return {"role": "assistant", **members, "tool_calls": [call]}
