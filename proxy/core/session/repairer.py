"""One upstream's replies, from their bytes to repaired chunks.

A second attempt continues the same stream of chunks. The repairer decides nothing about attempts:
it pauses at a reply's first chunk, and stops at its ending, for the session to ask the planner.
"""

import logging
import re
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace

from proxy.core.clients.encoder import Output
from proxy.core.decode.framing import Comment
from proxy.core.decode.reader import Reader, ReplyItem
from proxy.core.model.answer import Answer
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import INTERNAL, End, Ending, Failure
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.fast_path import FastPath
from proxy.core.rules.pipeline import Pipeline, RuleObserver
from proxy.core.rules.selection import Selection
from proxy.core.rules.structure.split_content import LargeDelta
from proxy.core.servers import recognition
from proxy.core.session.attempts import FirstChunk, Progress
from proxy.core.session.cost import cost_of_json, cost_of_mending

SILENCE_AFTER_FINISH_SECONDS = 5.0
WAIT_FOR_LATE_USAGE_SECONDS = 0.25

_EVENT_END = re.compile(rb"\n(?:\r?\n)++")

_log = logging.getLogger("ssefix")


class Repairer:
    """Decodes each reply, and runs it through the rules or the fast path."""

    def __init__(self, stream: StreamState, observers: Sequence[RuleObserver]) -> None:
        self.stream = stream
        self.progress = Progress.NONE
        self._output: list[Output] = []
        self._pipeline = Pipeline(stream, self._output.append, observers)

    def begin_reply(self, selection: Selection) -> None:
        self.server_header = ""
        self.first_chunk: FirstChunk | None = None
        self.paused_at: FirstChunk | None = None  # until `resume`
        self.ending: Ending | None = None
        self.fast_path: FastPath | None = None
        self._reader = Reader(self.stream)
        self._unread = b""  # the rest of the read in which it has paused
        self._items: deque[ReplyItem] = deque()  # decoded, and not yet handled
        self._may_skip = False
        # A gateway may send reasoning of its own first, as llama-swap does while a model loads.
        self._is_in_gateway_notes = True
        self._awaits_late_usage = False
        self._slow_events = 0  # since the fast path last took one
        self._start_rules(selection)

    @property
    def read_timeout(self) -> float | None:
        """How many seconds of silence end the reply, if the answer is known to be whole."""
        if self._awaits_late_usage:
            return WAIT_FOR_LATE_USAGE_SECONDS
        if self.stream.all_finished:
            return SILENCE_AFTER_FINISH_SECONDS
        return None

    @property
    def cost(self) -> int:
        """Of what the next read may set off. Each choice has rules of its own."""
        request = self.stream.request
        # Until the model speaks, the request may be mended. Then the rules read only its tools.
        for_request = cost_of_mending(request)
        if self.progress is Progress.ANSWERING:
            for_request = cost_of_json(request.tools_size)
        for_each_choice = for_request + self.stream.most_held
        return self._reader.framer.unparsed_bytes + for_each_choice * request.choice_count

    @property
    def answer(self) -> Answer:
        return self._pipeline.answer

    @property
    def repairs(self) -> Counter[str]:
        repairs = self._pipeline.repairs()
        if self._reader.framing_faults:
            repairs["framing"] = self._reader.framing_faults
        return repairs

    @property
    def tidy_rules(self) -> set[str]:
        """Those of `repairs` that have changed nothing that a client reads."""
        return self._pipeline.ledger.tidy_rules & self.repairs.keys()

    @property
    def is_untouched(self) -> bool:
        """Whether the reply was one whole completion that needed no repair."""
        if self._reader.form != "completion":
            return False
        return not self.repairs and not self.stream.request.sent_names

    def feed(self, data: bytes, may_skip: bool) -> None:
        """With `may_skip`, events may take the fast path, and come out as bytes."""
        self._may_skip = may_skip
        at = 0
        while at < len(data) and not self._is_stopped:
            if self.fast_path and at:
                output, at = self.fast_path.run(data, at)
                if output:
                    self._output.append(output)
                if at == len(data):
                    break
            self._leave_fast_path()
            at = self._feed_slowly(data, at)
        self._unread = data[at:]

    def resume(self, selection: Selection) -> None:
        """Go on from the first chunk, perhaps with other rules."""
        assert self.paused_at is not None
        self._items.appendleft(self.paused_at.chunk)
        self.paused_at = None
        if selection is not self._selection:
            self._start_rules(selection)
        self._handle_items()
        self.feed(self._unread, self._may_skip)

    def end_reply(self, failure: Failure | None) -> None:
        self._leave_fast_path()
        for item in self._reader.close():
            # Half an event is only the symptom, if the connection's own failure is known.
            is_symptom = isinstance(item, Failure) and item.broke_off
            self._items.append(failure if failure and is_symptom else item)
        self._items.append(failure or End.CLOSED)
        self._handle_items()

    def close(self, ending: Ending) -> Ending:
        """Release what the rules hold, and say how the answer ends after all."""
        self._leave_fast_path()
        stray_text = self._reader.stray_text
        if isinstance(ending, Failure) and ending.code == "stream_cut" and stray_text:
            ending = replace(ending, message=f"{ending}. It said: {stray_text}", quotes=True)
        while True:
            try:
                self._pipeline.flush(failed=isinstance(ending, Failure))
                break
            except Exception as error:  # the other rules still release their text
                if not isinstance(ending, Failure):
                    ending = _as_failure(error)
        return End.DONE if ending is End.EMPTY else ending

    def take(self) -> list[Output]:
        output = self._output.copy()
        self._output.clear()
        return output

    @property
    def _is_stopped(self) -> bool:
        return self.ending is not None or self.paused_at is not None

    def _start_rules(self, selection: Selection) -> None:
        self._selection = selection
        self._pipeline.start(selection)

    def _feed_slowly(self, data: bytes, at: int) -> int:
        """Pass one event through the rules, or all if none may skip them. Return the position."""
        boundary = _EVENT_END.search(data, at) if self._may_skip else None
        end = boundary.end() if boundary else len(data)
        event = data[at:end]
        is_one_event = boundary is not None and self._reader.framer.is_between_events
        output_before = len(self._output)
        faults_before = self._reader.framing_faults

        items = self._reader.feed(event)
        self._items.extend(items)
        self._handle_items()

        is_well_framed = is_one_event and self._reader.framing_faults == faults_before
        if is_well_framed and self._may_skip and not self._is_stopped:
            self._try_as_template(event, items, self._output[output_before:])
        return end

    def _try_as_template(self, event: bytes, items: list[ReplyItem], made: list[Output]) -> None:
        if len(items) != 1 or len(made) != 1:
            return
        if self._awaits_late_usage or not self._reader.framer.is_between_events:
            return
        fed = items[0]
        sent = made[0]
        if not isinstance(fed, Chunk) or not isinstance(sent, Chunk) or not sent.has_payload:
            return
        self._slow_events += 1
        # At powers of two, so ever more seldom in a stream whose events are never alike.
        if self._slow_events.bit_count() == 1:
            self.fast_path = FastPath.after(event, fed, sent, self._pipeline)

    def _leave_fast_path(self) -> None:
        fast_path = self.fast_path
        if fast_path is None:
            return
        self.fast_path = None
        if fast_path.was_used:
            self._slow_events = 0
        fast_path.catch_up()

    def _handle_items(self) -> None:
        output_before = len(self._output)
        try:
            while self._items and not self._is_stopped:
                self._handle(self._items.popleft())
        except Exception as error:
            raise _as_failure(error) from None

        for item in self._output[output_before:]:
            if isinstance(item, Chunk):
                self.progress = max(self.progress, Progress.OPENED)
            if isinstance(item, LargeDelta):  # what follows decides whether it is split
                self._may_skip = False

    def _handle(self, item: ReplyItem) -> None:
        if isinstance(item, Comment):
            self._output.append(item)
        elif self._awaits_late_usage:
            self._handle_after_done(item)
        elif isinstance(item, Chunk):
            self._handle_chunk(item)
        elif item is End.DONE and self._may_get_late_usage():
            self._awaits_late_usage = True
        else:
            self._judge(item)

    def _handle_after_done(self, item: Chunk | Ending) -> None:
        if not isinstance(item, Chunk):
            self._judge(End.DONE)
        elif item.body.get("usage") and not item.has_payload:
            self._pipeline.feed(item)
            self._judge(End.DONE)

    def _handle_chunk(self, chunk: Chunk) -> None:
        if chunk.choice is not None and self._is_in_gateway_notes:
            has_id = bool(chunk.body.get("id"))
            self._is_in_gateway_notes = not has_id and chunk.delta.keys() == {"reasoning_content"}
            if has_id and self.first_chunk:  # the model's own stream begins, so the rules do
                self.first_chunk = None
                self._start_rules(self._selection)
        if chunk.choice is not None and self.first_chunk is None:
            self._pause_at(chunk)
            return
        if self.progress is not Progress.ANSWERING:
            is_models_own = chunk.has_payload and not self._is_in_gateway_notes
            if is_models_own:
                self.progress = Progress.ANSWERING
        self._pipeline.feed(chunk)

    def _pause_at(self, chunk: Chunk) -> None:
        self.stream.server = recognition.by_first_chunk(chunk, self.server_header)
        self.first_chunk = FirstChunk(chunk, self.stream.server, self._reader.form == "ollama")
        self.paused_at = self.first_chunk

    def _may_get_late_usage(self) -> bool:
        request = self.stream.request
        if self._reader.form != "chunk" or not request.stream:
            return False
        return request.wants_usage and self.stream.usage is None

    def _judge(self, ending: Ending) -> None:
        if self.first_chunk is None and not isinstance(ending, Failure):
            ending = _no_answer(self._reader.text_without_answer)
        self.ending = self._pipeline.judge(ending)


def _no_answer(stray_text: str) -> Failure:
    message = "the upstream's reply holds no answer"
    if stray_text:
        return Failure(f"{message}: {stray_text}", "no_answer", quotes=True)
    return Failure(message, "no_answer")


def _as_failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error.detached()
    # A rule that raised is not skipped, because it may be holding text.
    _log.error("a rule failed", exc_info=error)
    message = f"ssefix failed while repairing this stream ({type(error).__name__})"
    return Failure(message, INTERNAL, 500, "server_error")
