"""Writes the entries of `tool_calls` that the client gets.

A call's first entry has its index, a unique id, its type and its whole name. Later entries have
its index and more of its arguments. Vendor fields stay on the entry that they came with.
"""

from dataclasses import dataclass

from proxy.core.model.stream_state import StreamState
from proxy.core.rules.calls.call_matching import CallDelta, StreamedCall
from proxy.core.text.jsonio import Json


@dataclass
class CallFragment:
    """An upstream's entry, with the call that it belongs to and the arguments to send for it."""

    call: StreamedCall
    entry: CallDelta
    text: str


class EntryWriter:
    """Numbers the calls of one choice in the order in which they are first written."""

    def __init__(self, stream: StreamState) -> None:
        self._stream = stream
        self._ids: set[str] = set()

    def write(self, fragments: list[CallFragment]) -> list[Json]:
        """Return at most one entry for each call that has fragments in a chunk."""
        by_call: dict[StreamedCall, list[CallFragment]] = {}
        for fragment in fragments:
            if fragment.call.settled:
                by_call.setdefault(fragment.call, []).append(fragment)
        entries = []
        for call, own_fragments in by_call.items():
            entry = self._entry(call, own_fragments)
            if entry:
                entries.append(entry)
        return entries

    def _entry(self, call: StreamedCall, fragments: list[CallFragment]) -> Json | None:
        """None if the fragments only repeat what the client has."""
        members: Json = {}
        function: Json = {}
        for fragment in fragments:
            members.update(fragment.entry.members)
            function.update(fragment.entry.function)
        text = "".join([fragment.text for fragment in fragments])
        if text or "arguments" in function or not function:
            function["arguments"] = text
        if call.is_function:
            members["function"] = function
        if call.index is None:
            self._add_header(call, members, function)
            return members

        members["index"] = call.index
        repeats_header = members.get("id") is not None or function.get("name") is not None
        has_blank_type = "type" in members and members["type"] in ("", None)
        is_unchanged = members == fragments[0].entry.members
        if is_unchanged and not repeats_header and not has_blank_type:
            return members
        if not text and not any(fragment.entry.has_extras for fragment in fragments):
            return None
        members.pop("id", None)
        members.pop("type", None)
        function.pop("name", None)
        function["arguments"] = text
        return members

    def _add_header(self, call: StreamedCall, members: Json, function: Json) -> None:
        call.index = len(self._ids)
        call_id = call.id
        if not call_id or call_id in self._ids:
            call_id = self._stream.new_call_id()
        self._ids.add(call_id)
        members["index"] = call.index
        members["id"] = call_id
        if call.is_function:
            members["type"] = "function"
        function["name"] = call.name
