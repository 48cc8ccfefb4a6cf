"""Decides which tool call an entry belongs to, when its index, id and name cannot be trusted."""

from dataclasses import dataclass
from functools import cached_property

from proxy.core.model.offered_tools import OfferedTools
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.calls.call_arguments import ArgumentsBudget, StreamedArguments
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object, as_text

_ENTRY_KEYS = ("index", "id", "type", "function")
_FUNCTION_KEYS = ("name", "arguments")


class CallDelta:
    """One entry of a delta's `tool_calls`, with blank and ill-typed values made plain."""

    def __init__(self, members: Json) -> None:
        self.members = members
        self.function = as_object(members.get("function"))
        self.name = as_text(self.function.get("name"))
        self.is_function = bool(self.function) or as_text(members.get("type")) in ("", "function")

        index = members.get("index")
        self.index = None if index is None else str(index)

        call_id = members.get("id")
        self.id = str(call_id) if type(call_id) in (str, int) else ""

        arguments = self.function.get("arguments")
        if isinstance(arguments, str):
            self.text = arguments
        elif arguments is None:
            self.text = ""
        else:
            self.text = jsonio.write_text(arguments)

    @property
    def has_extras(self) -> bool:
        """Whether it has a vendor's field with a value."""
        if any(value for key, value in self.members.items() if key not in _ENTRY_KEYS):
            return True
        return any(value for key, value in self.function.items() if key not in _FUNCTION_KEYS)


@dataclass(eq=False)
class StreamedCall:
    """What is known of one call so far. Its header is its id and name."""

    arguments: StreamedArguments
    is_function: bool
    id: str = ""  # the upstream's
    name: str = ""
    settled: bool = False  # its id and name are final, so it can be sent
    index: int | None = None  # the client's, once it has been sent
    placeholder: bool = False  # its arguments so far are a lone "{}", which has not been sent
    leaked_arguments: str = ""  # found in its name; they count if no others come
    repeats_header: bool = False  # a header came again before its arguments were complete
    announced_again: bool = False  # a header came after its arguments were complete
    has_bare_fragments: bool = False  # some of its arguments came without its name

    @property
    def complete(self) -> bool:
        return self.arguments.complete or self.placeholder

    @property
    def is_empty(self) -> bool:
        return self.is_function and not self.name and not self.arguments.started


class CallMatcher:
    """Keeps the calls of one choice, and finds or opens the call for each entry."""

    def __init__(self, stream: StreamState) -> None:
        self.calls: list[StreamedCall] = []
        self._budget = ArgumentsBudget(stream.limits.max_held_chars)
        self._request = stream.request
        self._latest: StreamedCall | None = None
        self._by_index: dict[str | None, StreamedCall] = {}
        self._by_index_and_id: dict[tuple[str | None, str], StreamedCall] = {}

    @cached_property
    def _tools(self) -> dict[str, Json]:
        return self._request.tools  # not read at the start, since most answers have no call

    @cached_property
    def _offered(self) -> OfferedTools:
        return OfferedTools(self._tools)

    def match(self, entry: CallDelta) -> StreamedCall | None:
        """None for an entry that is only filler."""
        call = self._by_index_and_id.get((entry.index, entry.id))
        if call is None:
            call = self._by_position(entry)
        if call is None and not (entry.id or entry.name or entry.text or entry.has_extras):
            return None

        if call is None or self._opens_another(call, entry):
            call = self._open(entry)
        elif self._has_other_arguments(call, entry):
            call = self._split_off(call, entry)

        self._latest = call
        self._by_index[entry.index] = call
        if entry.id:
            self._note_id(call, entry)
        if entry.name:
            self._note_name(call, entry.name)
        elif entry.text:
            call.has_bare_fragments = True
        return call

    def is_whole_name(self, name: str) -> bool:
        return name in self._tools and not self._offered.names.could_grow(name)

    def declared_name(self, name: str) -> str:
        """The offered tool that this name stands for, or else the name as it is."""
        if name in self._tools:
            return name
        # A parser may have leaked markup into the name: gpt-oss's channels, or GLM's tags.
        before_markup, _, _ = name.partition("<")
        return self._offered.find(before_markup.strip()) or name

    def needs_arguments(self, call: StreamedCall) -> bool:
        schema = self._tools.get(call.name, {})
        return bool(as_list(schema.get("required")))

    def _by_position(self, entry: CallDelta) -> StreamedCall | None:
        latest = self._latest
        if entry.index is None:
            return latest
        if entry.index in self._by_index:
            return self._by_index[entry.index]

        # A fragment under a new index may still belong to the latest call: some servers count
        # fragments, and some number only the later ones.
        if latest is None or not latest.name or latest.arguments.complete or not entry.text:
            return None
        has_same_header = entry.id in ("", latest.id) and entry.name in ("", latest.name)
        if not has_same_header:
            return None
        # With the name it may also open a parallel call, but not in the middle of arguments.
        could_be_first = entry.text.lstrip()[:1] in ("{", "") or entry.text == '"'
        if entry.name and (could_be_first or not latest.arguments.started):
            return None
        return latest

    def _opens_another(self, call: StreamedCall, entry: CallDelta) -> bool:
        has_other_id = bool(entry.id and call.id and entry.id != call.id)
        if not entry.is_function or not call.is_function:
            return has_other_id
        if not entry.name:
            if not has_other_id or not call.arguments.complete:
                return False
            return not entry.text and not entry.has_extras
        if not call.name:
            return False
        if self.declared_name(entry.name) != self.declared_name(call.name):
            return not self._continues_name(call, entry, has_other_id)
        if call.complete:
            is_unlabelled = entry.index is None and not entry.id
            return has_other_id or (is_unlabelled and not call.repeats_header)
        return has_other_id and self._follows_unfinished(call, entry)

    def _follows_unfinished(self, call: StreamedCall, entry: CallDelta) -> bool:
        """Judge the name of an unfinished call that comes again under a new id.

        Either that call was cut or has no arguments, and this is the next one; or the id drifts.
        """
        if call.arguments.started:
            return call.has_bare_fragments or call.arguments.cannot_take(entry.text)
        if not entry.text:
            return True
        takes_no_arguments = call.name in self._tools and not self.needs_arguments(call)
        return takes_no_arguments and entry.text == "{}"

    def _has_other_arguments(self, call: StreamedCall, entry: CallDelta) -> bool:
        """A header after complete arguments opens a new call, unless the same arguments follow."""
        announces_now = call.arguments.complete and entry.name and call.name
        if not call.announced_again and not announces_now:
            return False
        if not entry.text.strip():
            return False
        return not call.arguments.could_repeat(entry.text)

    def _continues_name(self, call: StreamedCall, entry: CallDelta, has_other_id: bool) -> bool:
        """Whether the entry's name is more of this call's name, and not that of another call."""
        is_leaked_markup = call.name in self._tools and entry.name.startswith("<")
        if call.settled:
            return is_leaked_markup
        if call.complete:
            return False
        if entry.name.startswith(call.name) and not has_other_id:
            joined = entry.name
        else:
            joined = call.name + entry.name
        if joined in self._tools or self._offered.names.could_grow(joined):
            return True
        return call.name not in self._tools and not has_other_id

    def _note_id(self, call: StreamedCall, entry: CallDelta) -> None:
        if not call.id:
            call.id = entry.id
        elif not entry.name:
            return
        self._by_index_and_id[entry.index, entry.id] = call
        self._by_index_and_id[None, entry.id] = call

    def _note_name(self, call: StreamedCall, name: str) -> None:
        joined = call.name + name
        is_same = call.name and self.declared_name(name) == self.declared_name(call.name)
        if is_same:
            # A tool's name may consist of two equal halves.
            is_second_half = call.name not in self._tools and joined in self._tools
            if is_second_half and not call.settled:
                call.name = joined
            elif call.arguments.complete:
                call.announced_again = True
            else:
                call.repeats_header = True
        elif not call.settled:
            is_restated = name.startswith(call.name) and joined not in self._tools
            call.name = name if is_restated else joined

    def _open(self, entry: CallDelta) -> StreamedCall:
        call = StreamedCall(StreamedArguments(self._budget), entry.is_function)
        self.calls.append(call)
        return call

    def _split_off(self, earlier: StreamedCall, entry: CallDelta) -> StreamedCall:
        """Open a call for what looked like a repeat of `earlier`. The entry takes the held text."""
        call = self._open(entry)
        if not entry.name:
            call.name = earlier.name
        entry.text = earlier.arguments.take_pending() + entry.text
        return call
