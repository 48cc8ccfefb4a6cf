"""One upstream's replies, from their bytes to repaired chunks. A second try continues the same stream of chunks."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from proxy.core.clients.chat.encoder import Output
from proxy.core.decode.framing import Comment
from proxy.core.decode.reader import Item, Reader
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import End, Ending, Failure
from proxy.core.model.stream_state import StreamState
from proxy.core.rules.fast_path import FastPath
from proxy.core.rules.pipeline import Pipeline
from proxy.core.rules.structure.split_content import LargeDelta
from proxy.core.servers import recognition
from proxy.core.session.cost import cost_of_json
from proxy.core.session.hints import Hint, find_hints
from proxy.core.session.observe import Observer
from proxy.core.session.retry import Opening, Progress, Retry

SILENCE_AFTER_FINISH_SECONDS = 5.0
WAIT_FOR_LATE_USAGE_SECONDS = 0.25

_EVENT_END = re.compile(rb"\n(?:\r?\n)++")

_log = logging.getLogger("ssefix")


class Repair:
    def __init__(self, stream: StreamState, retry: Retry, observers: Sequence[Observer]) -> None:
        self.stream = stream
        self.progress = Progress.NONE
        self._retry = retry
        self._output: list[Output] = []
        self._pipeline = Pipeline(stream, self._output.append, observers)
        self.needs_chunks = any(observer.needs_chunks for observer in observers)

    def begin(self) -> None:
        self.server = ""  # the reply's Server header
        self.opening: Opening | None = None
        self.ending: Ending | None = None
        self.fast_path: FastPath | None = None
        self._reader = Reader(self.stream)
        self._only_notes = (
            True  # so far at most a gateway's reasoning, such as llama-swap's on loading the model
        )
        self._saw_done = False
        self._misses = 0  # events that have taken the full way since the fast path last took one
        self._start_rules()

    @property
    def read_timeout(self) -> float | None:
        """How many seconds of silence from the upstream should end the reply, if that is known to be whole."""
        if self._saw_done:
            return WAIT_FOR_LATE_USAGE_SECONDS
        return SILENCE_AFTER_FINISH_SECONDS if self.stream.all_finished else None

    @property
    def load(self) -> int:
        """What the next read may set off. Each choice has rules of its own."""
        request = self.stream.request
        # Until the model speaks, the request may be mended. After that the rules read only its tools.
        request_size = request.tools_size if self.progress is Progress.ANSWERING else request.size
        of_a_choice = cost_of_json(request_size) + self.stream.most_held
        return self._reader.framer.unparsed_bytes + of_a_choice * request.choices

    @property
    def kept_size(self) -> int:
        """The characters in which hints are looked for."""
        return self._pipeline.answer.size

    @property
    def repairs(self) -> Counter[str]:
        repairs = self._pipeline.repairs()
        if faults := self._reader.framing_faults:
            repairs["framing"] = faults
        return repairs

    @property
    def is_untouched(self) -> bool:
        """Whether the reply was one whole completion that needed no repair."""
        return (
            self._reader.form == "completion"
            and not self.repairs
            and not self.stream.request.sent_names
        )

    def feed(self, data: bytes, may_skip: bool) -> None:
        """With `may_skip`, events may skip the rules, and come out as bytes."""
        may_skip = may_skip and not self.needs_chunks
        at = 0
        while at < len(data) and not self._is_over:
            if self.fast_path and at:
                output, at = self.fast_path.run(data, at)
                self._output += [output] if output else []
                if at == len(data):
                    return
            self._leave_fast_path()
            boundary = _EVENT_END.search(data, at) if may_skip else None
            end = boundary.end() if boundary else len(data)
            event, at, count, faults = (
                data[at:end],
                end,
                len(self._output),
                self._reader.framing_faults,
            )
            is_alone = boundary and self._reader.framer.is_between_events
            items = self._reader.feed(event)
            self._handle(items)
            made = self._output[count:]
            may_skip = may_skip and LargeDelta not in map(
                type, made
            )  # what follows a lump waits behind it
            if (
                may_skip
                and is_alone
                and not self._is_over
                and self._reader.framing_faults == faults
            ):
                self._learn(event, items, made)

    def end(self, failure: Failure | None) -> None:
        self._leave_fast_path()
        self._handle([*self._reader.close(), failure or End.CLOSED], failure)

    def close(self, ending: Ending) -> Ending:
        """Release what the rules hold, and say how the answer ends after all."""
        self._leave_fast_path()
        if isinstance(ending, Failure) and ending.code == "stream_cut" and self._reader.stray_text:
            ending = replace(
                ending, message=f"{ending}. It said: {self._reader.stray_text}", quotes=True
            )
        try:
            self._pipeline.flush(failed=isinstance(ending, Failure))
        except Exception as error:
            return self.close(ending if isinstance(ending, Failure) else _as_failure(error))
        return End.DONE if ending is End.EMPTY else ending

    def hints(self, finish: str, ending: Ending) -> tuple[Hint, ...]:
        attempt = self._retry.attempt
        if attempt.policy.profile == "off" or self.opening is None:
            return ()
        found = find_hints(
            self._pipeline.answer,
            self.stream,
            self._selection,
            attempt.policy.rules,
            finish,
            ending,
        )
        return tuple(
            hint._replace(model=self.stream.request.model[:200], glob=attempt.target.glob)
            for hint in found
        )

    def take(self) -> list[Output]:
        output = self._output.copy()
        self._output.clear()
        return output

    @property
    def _is_over(self) -> bool:
        return self.ending is not None or self._retry.has_next

    def _start_rules(self) -> None:
        self._selection = self._retry.attempt.settings.selection
        self._pipeline.start(self._selection)

    def _learn(self, event: bytes, items: list[Item], made: list[Output]) -> None:
        if (
            len(items) != 1
            or len(made) != 1
            or self._saw_done
            or not self._reader.framer.is_between_events
        ):
            return
        if isinstance(items[0], Chunk) and isinstance(made[0], Chunk) and made[0].has_payload:
            self._misses += 1
            if (
                self._misses.bit_count() == 1
            ):  # ever more seldom, in a stream whose events are never alike
                self.fast_path = FastPath.after(event, items[0], made[0], self._pipeline)

    def _leave_fast_path(self) -> None:
        if fast_path := self.fast_path:
            self.fast_path = None
            self._misses = 0 if fast_path.was_used else self._misses
            fast_path.catch_up()

    def _handle(self, items: list[Item], cause: Failure | None = None) -> None:
        try:
            for item in items:
                if self._is_over:
                    break
                if isinstance(item, Chunk):
                    self._chunk(item)
                elif isinstance(item, Comment):
                    self._output.append(item)
                elif item is End.DONE and self._may_get_late_usage():
                    self._saw_done = True
                elif self._saw_done:
                    self._judge(End.DONE)
                else:
                    # Half an event is only the symptom, if the connection's own failure is known.
                    self._judge(
                        cause if cause and isinstance(item, Failure) and item.broke_off else item
                    )
        except Exception as error:
            self._retry.give_up()
            self.ending = _as_failure(error)
        if self.progress is Progress.NONE and any(isinstance(item, Chunk) for item in self._output):
            self.progress = Progress.OPENED

    def _chunk(self, chunk: Chunk) -> None:
        if self._saw_done:
            if chunk.body.get("usage") and not chunk.has_payload:
                self._pipeline.feed(chunk)
                self._judge(End.DONE)
            return
        if self._only_notes and chunk.choice is not None:
            self._only_notes = not chunk.body.get("id") and chunk.delta.keys() == {
                "reasoning_content"
            }
            if self.opening and chunk.body.get(
                "id"
            ):  # the model's own stream begins, so the rules do
                self.opening = None
                self._start_rules()
        if self.opening is None and chunk.choice is not None:
            self.stream.server = recognition.by_first_chunk(chunk, self.server)
            self.opening, before = (
                Opening(self.stream.request, self.stream.server, chunk, self._reader.form),
                self._retry.attempt,
            )
            self._retry.after_opening(self.opening)
            if self._retry.has_next:
                return
            if self._retry.attempt is not before:
                self._start_rules()
        if self.progress is not Progress.ANSWERING and chunk.has_payload and not self._only_notes:
            self.progress = Progress.ANSWERING
        self._pipeline.feed(chunk)

    def _may_get_late_usage(self) -> bool:
        request = self.stream.request
        in_sse = self._reader.form == "chunk" and not self._saw_done
        return in_sse and request.stream and request.wants_usage and self.stream.usage is None

    def _judge(self, ending: Ending) -> None:
        if self.opening is None and not isinstance(ending, Failure):
            said = self._reader.stray_text
            message = "the upstream's reply holds no answer" + (f": {said}" if said else "")
            ending = Failure(message, "no_answer", quotes=bool(said))
        self.ending = self._pipeline.judge(ending)


def _as_failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error.detached()
    # A rule that raised is not skipped, because it may be holding text.
    _log.error("a rule failed", exc_info=error)
    message = f"ssefix failed while repairing this stream ({type(error).__name__})"
    return Failure(message, "internal", 500, "server_error")
