import re
from dataclasses import dataclass
from typing import Any

from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import Failure
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import ALWAYS, NEVER, Rule, RuleExample
from proxy.core.rules.calls.call_matching import CallDelta, Matcher, StreamedCall
from proxy.core.text.jsonio import Json, as_object

_NO_ARGUMENTS = "{}"
_OTHER_SPELLINGS_OF_NONE = ("null", '"{}"')
_CHUNK_WEIGHT = (
    1000  # what a waiting chunk counts for against the limit on held text, beside its arguments
)
_MAX_CALLS = 4096
_MAY_LEAVE_STRING = re.compile(r'\A(?!(?:[^"\\]|\\.)*+\Z)', re.DOTALL)


@dataclass
class _Fragment:
    call: StreamedCall
    entry: CallDelta
    text: str


class ToolCalls(Rule):
    """Gives each tool call a dense index, and a unique id, a type and its whole name once; arguments are one string.

    Symptom: The agent stops without running a tool, merges two calls, or cannot parse the arguments.

    Arguments stream as they arrive. A `{}` placeholder before them, a second copy after them and a second level of
    encoding go. An opening entry waits only until its name is known to be whole. A call that ends without arguments
    gets `{}`, unless its tool has required parameters: then they were lost, and the stream ends in an error. Cut
    arguments stay cut. `stop` after whole calls becomes `tool_calls`, except under a named `tool_choice`; `tool_calls`
    without any call becomes `stop`. Vendor fields such as `thought_signature` survive.

    Can be wrong: Two identical calls with the same index and no id of their own count as one call sent twice.
    Under two indexes, or with other arguments, they count as two even if they share an id. A call without arguments,
    followed at its index by one with the same name and its arguments, counts as one whose id drifts. Arguments that
    restate themselves in every fragment are not repaired, since healthy ones can look the same.
    """

    name = "tool_calls"
    default = True
    example = RuleExample(
        [
            {"tool_calls": [{"function": {"name": "tide", "arguments": {"port": "Hull"}}}]},
            {"tool_calls": [{"function": {"name": "tide", "arguments": {"port": "Leith"}}}]},
        ]
    )

    def __init__(self, stream: StreamState, options: Any) -> None:
        super().__init__(stream, options)
        self._matcher = Matcher(stream)
        self._waiting: list[tuple[Chunk, list[_Fragment] | None]] = []
        self._held = 0
        self._unsettled: set[StreamedCall] = set()
        self._placeholder: _Fragment | None = None  # a lone "{}" that waits for what comes next
        self._ids: set[str] = set()
        self._latest: Chunk | None = None
        self._continued: StreamedCall | None = (
            None  # the call that the latest entry added to, if it did no more than that
        )
        self._holding: set[StreamedCall] = set()  # those whose arguments hold text back
        self._saw_legacy_call = False

    def feed(self, chunk: Chunk) -> list[Chunk]:
        entries = chunk.delta.get("tool_calls")
        if entries:
            self._latest = chunk
            members = entries if isinstance(entries, list) else [entries]
            fragments = [
                fragment for each in members if (fragment := self._read(CallDelta(as_object(each))))
            ]
            goes_on = len(members) == len(fragments) == 1 and fragments[0].call.index is not None
            self._continued = fragments[0].call if goes_on else None
            return self._wait(chunk, fragments)
        if chunk.finish:
            return [self._finished(chunk)]
        self._saw_legacy_call |= "function_call" in chunk.delta and bool(
            chunk.delta["function_call"]
        )
        if not self._waiting:
            return [chunk]
        if not chunk.has_payload:
            return self._wait(chunk, None)
        self._move_on(None)
        return [*self._release(), chunk]

    def flush(self, finish: str | None) -> list[Chunk]:
        if (latest := self._latest) is None:
            return []
        self._move_on(None)
        self._unsettled.clear()
        output = self._release()
        cleanly = finish in ("stop", "tool_calls") and not self.stream.out_of_budget
        for call in self._matcher.calls:
            rest = call.arguments.close()
            takes_none = (
                cleanly and not call.arguments.started and not self._matcher.needs_arguments(call)
            )
            if call.is_function and (call.placeholder or takes_none):
                call.placeholder, rest = False, call.arguments.feed(_NO_ARGUMENTS)
            if rest and call.index is not None:
                output.append(
                    latest.sibling(
                        {"tool_calls": [{"index": call.index, "function": {"arguments": rest}}]}
                    )
                )
        return output

    def trigger(self, chunk: Chunk) -> re.Pattern[str]:
        if self._waiting:
            return ALWAYS
        if not chunk.delta.get("tool_calls"):
            return NEVER
        return (
            _MAY_LEAVE_STRING
            if self._continued and self._continued.arguments.is_in_string
            else ALWAYS
        )

    def _read(self, entry: CallDelta) -> _Fragment | None:
        call = self._matcher.match(entry)
        if call is None:
            return None
        if len(self._matcher.calls) > _MAX_CALLS:
            raise Failure(
                f"the upstream sent more than {_MAX_CALLS} tool calls in one answer",
                "too_many_calls",
            )
        self._move_on(call)
        if entry.text in _OTHER_SPELLINGS_OF_NONE and not call.arguments.started:
            entry.text = _NO_ARGUMENTS
        fragment = _Fragment(call, entry, entry.text)
        if entry.text.strip() == _NO_ARGUMENTS and not call.arguments.started:
            if call.placeholder:
                fragment.text = ""
            else:
                call.placeholder, self._placeholder = True, fragment
        else:
            if call.placeholder and entry.text.strip():
                if self._placeholder:
                    self._placeholder.text = ""
                call.placeholder, self._placeholder = False, None
            fragment.text = call.arguments.feed(entry.text)
            self.stream.note_held(call.arguments.size)  # a repeat is told by parsing them
            self._holding = {each for each in (*self._holding, call) if each.arguments.held}
            self.check_held(sum(each.arguments.held for each in self._holding))
        if not call.settled:
            self._unsettled.add(call)
            if (
                not call.is_function
                or call.arguments.started
                or (call.id and self._matcher.is_whole_name(call.name))
            ):
                self._settle(call)
        return fragment

    def _move_on(self, speaker: StreamedCall | None) -> None:
        """Something else is being said, so the calls that wait have told all that they will."""
        for call in [call for call in self._unsettled if call is not speaker]:
            self._settle(call)
        if (fragment := self._placeholder) and fragment.call is not speaker:
            self._placeholder = None
            if speaker and self._matcher.needs_arguments(fragment.call):
                fragment.text = (
                    ""  # its real arguments may still come; if not, `flush` sends the braces
                )
            else:
                fragment.call.placeholder = False
                fragment.call.arguments.feed(fragment.text)

    def _settle(self, call: StreamedCall) -> None:
        if call.name or not call.is_function:
            call.name, call.settled = self._matcher.declared_name(call.name), True
            self._unsettled.discard(call)

    def _wait(self, chunk: Chunk, fragments: list[_Fragment] | None) -> list[Chunk]:
        self._waiting.append((chunk, fragments))
        output = self._release()
        if self._waiting:
            self._held += _CHUNK_WEIGHT + sum(len(fragment.text) for fragment in fragments or ())
            self.check_held(self._held)
        return output

    def _release(self) -> list[Chunk]:
        if self._unsettled or self._placeholder:
            return []
        waiting, self._waiting, self._held = self._waiting, [], 0
        output = []
        for chunk, fragments in waiting:
            entries = [] if fragments is None else self._entries(fragments)
            if fragments is None or entries == chunk.delta["tool_calls"]:
                output.append(chunk)
            elif entries:
                output.append(chunk.with_delta(tool_calls=entries))
            else:
                output += chunk.without("tool_calls").unless_blank()
        return output

    def _entries(self, fragments: list[_Fragment]) -> list[Json]:
        """One entry for each call that speaks in a chunk."""
        by_call: dict[StreamedCall, list[_Fragment]] = {}
        for fragment in fragments:
            if fragment.call.settled:
                by_call.setdefault(fragment.call, []).append(fragment)
        return [entry for call, parts in by_call.items() if (entry := self._entry(call, parts))]

    def _entry(self, call: StreamedCall, parts: list[_Fragment]) -> Json | None:
        members: Json = {}
        function: Json = {}
        for part in parts:
            members |= part.entry.members
            function |= part.entry.function
        text = "".join(part.text for part in parts)
        if text or "arguments" in function or not function:
            function["arguments"] = text
        if call.is_function:
            members["function"] = function
        if call.index is None:
            call.index = len(self._ids)
            call_id = call.id if call.id and call.id not in self._ids else self.stream.new_call_id()
            self._ids.add(call_id)
            function["name"] = call.name
            return (
                members
                | {"index": call.index, "id": call_id}
                | ({"type": "function"} if call.is_function else {})
            )
        members["index"] = call.index
        repeats = (
            members.get("id") is not None
            or function.get("name") is not None
            or members.get("type", 0) in ("", None)
        )
        if repeats or members != parts[0].entry.members:
            function.pop("name", None)
            function["arguments"] = text
            members = {key: value for key, value in members.items() if key not in ("id", "type")}
            if not text and not any(part.entry.has_extras for part in parts):
                return None
        return members

    def _finished(self, chunk: Chunk) -> Chunk:
        calls = [
            call
            for call in self._matcher.calls
            if call.name or call.arguments.started or not call.is_function
        ]
        reason = chunk.finish
        if reason not in ("stop", "tool_calls"):
            return chunk
        unfinished = [call for call in calls if call.is_function and not call.arguments.complete]
        if not calls:
            reason = "function_call" if self._saw_legacy_call and reason == "tool_calls" else "stop"
        elif unfinished and self.stream.out_of_budget:
            reason = "length"
        elif not all(call.settled for call in calls):
            raise Failure("the upstream sent a tool call without a name", "tool_call_damaged")
        elif any(not call.arguments.started for call in unfinished):
            raise Failure(
                "the upstream sent a tool call without its required arguments", "tool_call_damaged"
            )
        elif unfinished and chunk.split_from == "done":
            raise Failure("the upstream's stream ended in the middle of a tool call", "stream_cut")
        elif not unfinished and (
            not self.stream.request.names_a_tool or chunk.split_from == "done"
        ):
            reason = "tool_calls"
        return chunk if reason == chunk.finish else chunk.with_choice(finish_reason=reason)
