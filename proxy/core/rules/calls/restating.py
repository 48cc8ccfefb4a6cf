"""Undoes the restating of a call's arguments, where a fragment has all of the text so far again.

Healthy arguments may look alike, as `{"a":` does before `{"a":1}` and `}`. So such fragments wait
until it is clear which it is.
"""

from proxy.core.rules.calls.call_entries import CallFragment
from proxy.core.rules.calls.call_matching import StreamedCall
from proxy.core.text import jsonio


class Restatements:
    """Lasts for one choice. The fragments that it returns have only text that is new."""

    def __init__(self) -> None:
        self.held: dict[StreamedCall, list[CallFragment]] = {}
        self._restating: set[StreamedCall] = set()  # those of which it is sure

    def feed(self, fragment: CallFragment) -> list[CallFragment]:
        call = fragment.call
        if call in self.held and fragment.text:
            return self._feed_in_doubt(fragment)
        if not call.arguments.is_restated_by(fragment.text):
            return [fragment]
        if call in self._restating:
            return _with_new_text_only([fragment])
        self.held[call] = [fragment]
        return []

    def flush(self, ends_cleanly: bool) -> list[CallFragment]:
        """Arguments that were cut may look restated, so only a clean end counts."""
        released = []
        for fragments in self.held.values():
            if ends_cleanly and jsonio.read_object(fragments[-1].text) is not None:
                released.extend(_with_new_text_only(fragments))
            else:
                released.extend(fragments)
        self.held = {}
        return released

    def _feed_in_doubt(self, fragment: CallFragment) -> list[CallFragment]:
        call = fragment.call
        held = self.held[call]
        is_restated = fragment.text.startswith(held[-1].text)
        held.append(fragment)
        if not is_restated:
            return self.held.pop(call)
        if not _ends_in_three_that_grow(held):
            return []
        self._restating.add(call)
        return _with_new_text_only(self.held.pop(call))


def _ends_in_three_that_grow(fragments: list[CallFragment]) -> bool:
    """To do so, healthy arguments would have to open in the same way many levels deep."""
    sent_chars = fragments[0].call.arguments.sent_chars
    lengths = {len(fragment.text) for fragment in fragments[-3:]}
    return len(lengths - {sent_chars}) == 3


def _with_new_text_only(fragments: list[CallFragment]) -> list[CallFragment]:
    known_chars = fragments[0].call.arguments.sent_chars
    for fragment in fragments:
        restated = fragment.text
        fragment.text = restated[known_chars:]
        known_chars = len(restated)
    return fragments
