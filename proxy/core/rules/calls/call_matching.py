"""Decides which tool call a delta's entry belongs to, when its index, id and name cannot be trusted."""

from dataclasses import dataclass
from functools import cached_property

from proxy.core.model.stream_state import StreamState
from proxy.core.rules.calls.call_arguments import Arguments, Budget
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object, as_text
from proxy.core.text.scanner import Markers


class CallDelta:
    """One member of a delta's `tool_calls`, with blank and ill-typed values made plain."""

    def __init__(self, members: Json) -> None:
        self.members = members
        self.function = as_object(members.get("function"))
        index, call_id, arguments = (
            members.get("index"),
            members.get("id"),
            self.function.get("arguments"),
        )
        self.index = None if index is None else str(index)
        self.id = str(call_id) if type(call_id) in (str, int) else ""
        self.name = as_text(self.function.get("name"))
        self.text = (
            arguments
            if isinstance(arguments, str)
            else ""
            if arguments is None
            else jsonio.write_text(arguments)
        )
        self.is_function = bool(self.function) or as_text(members.get("type")) in ("", "function")

    @property
    def has_extras(self) -> bool:
        return any(
            value
            for key, value in self.members.items()
            if key not in ("index", "id", "type", "function")
        ) or any(value for key, value in self.function.items() if key not in ("name", "arguments"))


@dataclass(eq=False)
class StreamedCall:
    arguments: Arguments
    is_function: bool
    id: str = ""  # the upstream's
    name: str = ""
    settled: bool = False  # its id and name are final, so it can be sent
    index: int | None = None  # the client's, once it has been sent
    placeholder: bool = False  # its arguments so far are a lone "{}", which has not been sent
    repeats_header: bool = False
    has_bare_fragments: bool = False  # some of its arguments came without its name
    announced_again: bool = False  # a header came after its arguments were complete

    @property
    def complete(self) -> bool:
        return self.arguments.complete or self.placeholder


class Matcher:
    def __init__(self, stream: StreamState) -> None:
        self.calls: list[StreamedCall] = []
        self._budget = Budget(stream.limits.max_held_chars)
        self._request = stream.request
        self._latest: StreamedCall | None = None
        self._by_index: dict[str | None, StreamedCall] = {}
        self._by_index_and_id: dict[tuple[str | None, str], StreamedCall] = {}

    @cached_property
    def _tools(self) -> dict[str, Json]:
        return self._request.tools  # not read at the start, since most answers have no call

    @cached_property
    def _names(self) -> Markers:
        return Markers(self._tools)

    def match(self, entry: CallDelta) -> StreamedCall | None:
        """None for an entry that is only filler."""
        call = self._by_index_and_id.get((entry.index, entry.id)) or self._by_position(entry)
        if call is None and not (entry.id or entry.name or entry.text or entry.has_extras):
            return None
        if call is None or self._opens_another(call, entry):
            call = self._open(entry)
        elif self._has_other_arguments(call, entry):
            earlier, call = call, self._open(entry)
            call.name = "" if entry.name else earlier.name
            entry.text = earlier.arguments.take_pending() + entry.text
        self._latest = self._by_index[entry.index] = call
        if entry.id and (not call.id or entry.name):
            call.id = call.id or entry.id
            self._by_index_and_id[entry.index, entry.id] = self._by_index_and_id[None, entry.id] = (
                call
            )
        call.has_bare_fragments |= bool(entry.text and not entry.name)
        self._note_name(call, entry.name)
        return call

    def is_whole_name(self, name: str) -> bool:
        return name in self._tools and not self._names.could_grow(name)

    def declared_name(self, name: str) -> str:
        """Parsers leak markup into names: gpt-oss's channels, or GLM's closing tags."""
        bare = name.partition("<")[0].removeprefix("functions.").strip()
        return bare if name not in self._tools and bare in self._tools else name

    def needs_arguments(self, call: StreamedCall) -> bool:
        return bool(as_list(self._tools.get(call.name, {}).get("required")))

    def _by_position(self, entry: CallDelta) -> StreamedCall | None:
        if entry.index is None:
            return self._latest
        if entry.index in self._by_index:
            return self._by_index[entry.index]
        # A fragment under a new index: some servers count fragments, and some number only the later ones.
        latest = self._latest
        if not (latest and latest.name and not latest.arguments.complete and entry.text):
            return None
        # With the same header it may also open a parallel call, but not in the middle of arguments.
        may_open = (
            not latest.arguments.started
            or entry.text.lstrip()[:1] in ("{", "")
            or entry.text == '"'
        )
        same_header = entry.id in ("", latest.id) and entry.name in ("", latest.name)
        return latest if same_header and not (entry.name and may_open) else None

    def _opens_another(self, call: StreamedCall, entry: CallDelta) -> bool:
        other_id = bool(entry.id and call.id and entry.id != call.id)
        if not entry.is_function or not call.is_function:
            return other_id
        if not entry.name:
            return other_id and call.arguments.complete and not entry.text and not entry.has_extras
        if not call.name:
            return False
        if self.declared_name(entry.name) != self.declared_name(call.name):
            return not self._continues_name(call, entry, other_id)
        if call.complete:
            return other_id or (entry.index is None and not entry.id and not call.repeats_header)
        # The same name again, under a new id: a call without arguments or a cut one, then the next. Or a drifting id.
        if call.arguments.started:
            return other_id and (call.has_bare_fragments or call.arguments.cannot_take(entry.text))
        takes_none = call.name in self._tools and not self.needs_arguments(call)
        return other_id and (not entry.text or (takes_none and entry.text == "{}"))

    def _has_other_arguments(self, call: StreamedCall, entry: CallDelta) -> bool:
        """A header after complete arguments opens a new call, unless the same arguments follow it."""
        announced_again = call.announced_again or (
            call.arguments.complete and bool(entry.name and call.name)
        )
        return (
            announced_again
            and bool(entry.text.strip())
            and not call.arguments.could_repeat(entry.text)
        )

    def _continues_name(self, call: StreamedCall, entry: CallDelta, other_id: bool) -> bool:
        if call.settled and call.name in self._tools and entry.name.startswith("<"):
            return True
        if call.settled or call.complete:
            return False
        joined = (
            entry.name
            if entry.name.startswith(call.name) and not other_id
            else call.name + entry.name
        )
        if joined in self._tools or self._names.could_grow(joined):
            return True
        return call.name not in self._tools and not other_id

    def _note_name(self, call: StreamedCall, name: str) -> None:
        if not name:
            return
        if call.name and self.declared_name(name) == self.declared_name(call.name):
            if (
                not call.settled
                and call.name not in self._tools
                and call.name + name in self._tools
            ):
                call.name += name
            elif call.arguments.complete:
                call.announced_again = True
            else:
                call.repeats_header = True
        elif not call.settled:
            restated = name.startswith(call.name) and call.name + name not in self._tools
            call.name = name if restated else call.name + name

    def _open(self, entry: CallDelta) -> StreamedCall:
        self.calls.append(StreamedCall(Arguments(self._budget), entry.is_function))
        return self.calls[-1]
