import re
from typing import Any

from proxy.core.model.chunk import Chunk, SentWith
from proxy.core.model.failure import Failure
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.base import ALWAYS, NEVER, Rule, RuleExample
from proxy.core.rules.calls.call_entries import CallFragment, EntryWriter
from proxy.core.rules.calls.call_matching import CallDelta, CallMatcher, StreamedCall
from proxy.core.rules.calls.leaked_arguments import has_leaked_arguments, leaked_arguments
from proxy.core.rules.calls.restating import Restatements
from proxy.core.text.brackets import MAY_LEAVE_STRING
from proxy.core.text.jsonio import as_object

_NO_ARGUMENTS = "{}"
_OTHER_SPELLINGS_OF_NO_ARGUMENTS = ("null", '"{}"')
_CLEAN_FINISHES = ("stop", "tool_calls")
_MAX_CALLS = 4096
# What a waiting chunk counts for against the limit on held text, beside its own text.
_CHUNK_WEIGHT = 1000


class ToolCalls(Rule):
    """Gives each tool call a dense index, and a unique id, a type and its whole name once;
    arguments are one string.

    Symptom: The agent stops without running a tool, merges two calls, or cannot parse the
    arguments.

    Arguments stream as they arrive. A `{}` placeholder before them, a second copy after them and a
    second level of encoding go, and so does text that each fragment restates. Fragments wait only
    while they may be doing that, and an opening entry until its name is known to be whole. A call
    that ends without arguments gets `{}`, unless its tool has required parameters: then they
    were lost, and the stream ends in an error. Cut arguments stay cut. `stop` after whole calls
    becomes `tool_calls`, except under a named `tool_choice`; `tool_calls` without any call becomes
    `stop`. Vendor fields such as `thought_signature` survive.

    A name that is not offered becomes the one offered name that differs from it only in case,
    separators or a namespace such as `functions.`. Markup after a name goes. If that holds GLM's
    `<arg_key>` and `<arg_value>` pairs, and the call has no other arguments, they become those.

    Can be wrong: Two identical calls with the same index and no id of their own count as one call
    sent twice. Under two indexes, or with other arguments, they count as two even if they share an
    id. A call without arguments, followed at its index by one with the same name and its arguments,
    counts as one whose id drifts. Three fragments in a row that each restate and extend the text
    before them count as restated. A call of `gitlab.search`, `gitlab:search` or `gitlab/search`
    runs `search`, if only that is offered.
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
        self._matcher = CallMatcher(stream)
        self._restatements = Restatements()
        self._writer = EntryWriter(stream)
        # Each chunk with its fragments, or with None if it has no `tool_calls`.
        self._waiting: list[tuple[Chunk, list[CallFragment] | None]] = []
        self._waiting_weight = 0
        self._unsettled: set[StreamedCall] = set()
        self._holding: set[StreamedCall] = set()  # those whose arguments hold text back
        self._placeholder: CallFragment | None = None  # a lone "{}" that waits for what comes next
        self._latest: Chunk | None = None  # the latest chunk with `tool_calls`
        self._continued: StreamedCall | None = None  # the call that it added to, if it did no more
        self._saw_legacy_call = False

    def feed(self, chunk: Chunk) -> list[Chunk]:
        entries = chunk.delta.get("tool_calls")
        if entries:
            return self._feed_entries(chunk, entries)
        if chunk.finish:
            return [self._with_right_finish(chunk)]
        has_legacy_key = "function_call" in chunk.delta
        if has_legacy_key and chunk.delta["function_call"]:
            self._saw_legacy_call = True
        if not self._waiting:
            return [chunk]
        if not chunk.has_payload or self._restatements.held:
            return self._enqueue(chunk, None)
        self._move_on_to(None)
        return [*self._release(), chunk]

    def flush(self, finish: str | None) -> list[Chunk]:
        latest = self._latest
        if latest is None:
            return []
        self._move_on_to(None)
        self._unsettled.clear()
        ends_cleanly = finish in _CLEAN_FINISHES and not self.stream.out_of_budget
        for fragment in self._restatements.flush(ends_cleanly):
            self._feed_arguments(fragment)
        output = self._release()
        for call in self._matcher.calls:
            rest = self._close_arguments(call, ends_cleanly)
            if rest and call.index is not None:
                entry = {"index": call.index, "function": {"arguments": rest}}
                output.append(latest.sibling({"tool_calls": [entry]}))
        return output

    def trigger(self, chunk: Chunk) -> re.Pattern[str]:
        if self._waiting:
            return ALWAYS
        if not chunk.delta.get("tool_calls"):
            return NEVER
        if self._continued and self._continued.arguments.is_in_string:
            return MAY_LEAVE_STRING
        return ALWAYS

    def _feed_entries(self, chunk: Chunk, entries: Any) -> list[Chunk]:
        self._latest = chunk
        if not isinstance(entries, list):
            entries = [entries]
        fragments = []
        for members in entries:
            fragment = self._read(CallDelta(as_object(members)))
            if fragment:
                fragments.append(fragment)
        self._continued = None
        if len(entries) == 1 and fragments and fragments[0].call.index is not None:
            self._continued = fragments[0].call
        return self._enqueue(chunk, fragments)

    def _read(self, entry: CallDelta) -> CallFragment | None:
        call = self._matcher.match(entry)
        if call is None:
            return None
        if len(self._matcher.calls) > _MAX_CALLS:
            message = f"the upstream sent more than {_MAX_CALLS} tool calls in one answer"
            raise Failure(message, "too_many_calls")
        self._move_on_to(call)

        if not call.arguments.started and entry.text in _OTHER_SPELLINGS_OF_NO_ARGUMENTS:
            entry.text = _NO_ARGUMENTS
        fragment = CallFragment(call, entry, entry.text)
        if not call.arguments.started and entry.text.strip() == _NO_ARGUMENTS:
            self._hold_placeholder(fragment)
        else:
            for ready in self._restatements.feed(fragment):
                self._feed_arguments(ready)

        if not call.settled:
            self._unsettled.add(call)
            if self._has_whole_header(call):
                self._settle(call)
        return fragment

    def _hold_placeholder(self, fragment: CallFragment) -> None:
        if fragment.call.placeholder:
            fragment.text = ""
        else:
            fragment.call.placeholder = True
            self._placeholder = fragment

    def _feed_arguments(self, fragment: CallFragment) -> None:
        call = fragment.call
        if call.placeholder and fragment.text.strip():
            # The real arguments have come, so the "{}" before them is dropped.
            call.placeholder = False
            if self._placeholder:
                self._placeholder.text = ""
                self._placeholder = None
        fragment.text = call.arguments.feed(fragment.text)
        # What has been sent counts too, since it may be parsed to recognise a repeat.
        self.stream.note_held(call.arguments.sent_chars)
        if self._holding or call.arguments.held_chars:
            self._holding.add(call)
            self._holding = {each for each in self._holding if each.arguments.held_chars}
            self.check_held(sum(each.arguments.held_chars for each in self._holding))

    def _close_arguments(self, call: StreamedCall, ends_cleanly: bool) -> str:
        """Return the rest of a call's arguments."""
        rest = call.arguments.close()
        if not call.is_function:
            return rest
        if call.leaked_arguments and not call.arguments.started:
            call.placeholder = False
            return call.arguments.feed(call.leaked_arguments)
        has_none = ends_cleanly and not call.arguments.started
        if call.placeholder or (has_none and not self._matcher.needs_arguments(call)):
            call.placeholder = False
            return call.arguments.feed(_NO_ARGUMENTS)
        return rest

    def _move_on_to(self, current: StreamedCall | None) -> None:
        """The stream has gone on to this call, or to no call, so the others stop waiting."""
        for call in tuple(self._unsettled):
            if call is not current:
                self._settle(call)
        placeholder = self._placeholder
        if placeholder is None or placeholder.call is current:
            return
        self._placeholder = None
        if placeholder.call.leaked_arguments:
            placeholder.text = ""
        elif current and self._matcher.needs_arguments(placeholder.call):
            # Its real arguments may still come. If they do not, `flush` sends the braces.
            placeholder.text = ""
        else:
            placeholder.call.placeholder = False
            placeholder.call.arguments.feed(placeholder.text)

    def _has_whole_header(self, call: StreamedCall) -> bool:
        if not call.is_function or call.arguments.started:
            return True
        return bool(call.id) and self._matcher.is_whole_name(call.name)

    def _settle(self, call: StreamedCall) -> None:
        if call.is_function and not call.name:
            return
        call.settled = True
        self._unsettled.discard(call)
        declared_name = self._matcher.declared_name(call.name)
        would_lose_arguments = declared_name != call.name and has_leaked_arguments(call.name)
        if would_lose_arguments and not call.arguments.started:
            arguments = leaked_arguments(call.name)
            if arguments is None:
                return  # with the markup cut off, the tool would run without them
            call.leaked_arguments = arguments
        call.name = declared_name

    def _enqueue(self, chunk: Chunk, fragments: list[CallFragment] | None) -> list[Chunk]:
        self._waiting.append((chunk, fragments))
        output = self._release()
        if self._waiting:
            self._waiting_weight += _CHUNK_WEIGHT + len(chunk.content) + len(chunk.reasoning)
            if fragments:
                self._waiting_weight += sum(len(fragment.text) for fragment in fragments)
            self.check_held(self._waiting_weight)
        return output

    def _release(self) -> list[Chunk]:
        """Release all waiting chunks, unless a header or a fragment is still undecided."""
        if self._unsettled or self._placeholder or self._restatements.held:
            return []
        waiting = self._waiting
        self._waiting = []
        self._waiting_weight = 0
        output = []
        for chunk, fragments in waiting:
            if fragments is None:
                output.append(chunk)
                continue
            entries = self._writer.write(fragments)
            if entries == chunk.delta["tool_calls"]:
                output.append(chunk)
            elif entries:
                output.append(chunk.with_delta(tool_calls=entries))
            else:
                output.extend(chunk.without("tool_calls").unless_blank())
        return output

    def _with_right_finish(self, chunk: Chunk) -> Chunk:
        if chunk.finish not in _CLEAN_FINISHES:
            return chunk
        reason = self._finish_reason(chunk)
        if reason == chunk.finish:
            return chunk
        return chunk.with_choice(finish_reason=reason)

    def _finish_reason(self, chunk: Chunk) -> str:
        """The reason that fits the calls. Raises a Failure if one of them is beyond repair."""
        stated: str = chunk.finish
        calls = [call for call in self._matcher.calls if not call.is_empty]
        if not calls:
            if self._saw_legacy_call and stated == "tool_calls":
                return "function_call"
            return "stop"

        unfinished = [call for call in calls if call.is_function and not call.arguments.complete]
        if unfinished and self.stream.out_of_budget:
            return "length"
        if not all(call.settled for call in calls):
            raise Failure("the upstream sent a tool call without a name", "tool_call_damaged")
        if not all(call.arguments.started for call in unfinished):
            message = "the upstream sent a tool call without its required arguments"
            raise Failure(message, "tool_call_damaged")

        is_inferred = chunk.sent_with is SentWith.DONE  # the upstream gave no reason of its own
        if unfinished and is_inferred:
            raise Failure("the upstream's stream ended in the middle of a tool call", "stream_cut")
        if unfinished or (self.stream.request.forces_one_tool and not is_inferred):
            return stated
        return "tool_calls"
