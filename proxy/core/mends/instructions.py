"""Adds fixed words to a prompt, where they stand in for a feature that the server lacks."""

from proxy.core.mends.base import is_system, messages, said
from proxy.core.mends.merging import join_contents
from proxy.core.text.jsonio import Json


def with_standing_instruction(body: Json, text: str) -> Json:
    """After the system's own words, so that every turn of a conversation starts alike."""
    conversation = messages(body)
    if not conversation or not is_system(conversation[0]):
        return body | {"messages": [said("system", text), *conversation]}
    first, *rest = conversation
    first = first | {"content": join_contents(first.get("content"), text)}
    return body | {"messages": [first, *rest]}


def with_final_instruction(body: Json, text: str) -> Json:
    """For what holds in this turn alone. At the end it leaves the prompt's start as it was."""
    conversation = messages(body)
    if not conversation or conversation[-1].get("role") not in ("user", "tool"):
        return body | {"messages": [*conversation, said("user", text)]}
    *earlier, last = conversation
    last = last | {"content": join_contents(last.get("content"), text)}
    return body | {"messages": [*earlier, last]}
