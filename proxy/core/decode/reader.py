"""Turns a reply's bytes into chunks.

The reply's form is told from its payloads, never from the API that was asked.
"""

from typing import Literal, TypeAlias

from proxy.core.decode import completion, errors
from proxy.core.decode.framing import Comment, Frame, Framer, Payload, Stray
from proxy.core.decode.ollama_reply import OllamaReply, is_ollama_line
from proxy.core.model.chunk import ENVELOPE_KEYS, UPSTREAM, Chunk, MultiChoiceEvent, SentWith
from proxy.core.model.failure import End, Ending
from proxy.core.model.stream_state import StreamState
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object

ReplyItem: TypeAlias = Chunk | Comment | Ending

ReplyForm: TypeAlias = Literal[
    "",  # no payload has shown it yet
    "chunk",  # a stream of `chat.completion.chunk`
    "completion",  # one whole `chat.completion`
    "text",  # choices that have `text` or `message` in place of a delta
    "ollama",  # the lines of Ollama's own API
]

_MAX_STRAY_CHARS = 4096


class Reader:
    """Reads one reply of any form, and gives chunks with at most one choice each."""

    def __init__(self, stream: StreamState) -> None:
        self.form: ReplyForm = ""  # that of the first payload
        self.framer = Framer(stream.limits)
        self._stream = stream
        self._ollama = OllamaReply(stream)
        self._misframed_payloads = 0
        self._stray = ""  # the first text that belongs to no event, to explain a failure with
        self._first_note: Json = {}  # a payload without choices, which may do so too
        self._has_ended = False
        self._items: list[ReplyItem] = []

    @property
    def framing_faults(self) -> int:
        faults = self.framer.faults + self._misframed_payloads
        if self.form == "chunk" and not self.framer.is_sse:
            faults += 1
        return faults

    @property
    def stray_text(self) -> str:
        return errors.quote(self._stray)

    @property
    def text_without_answer(self) -> str:
        """What the server has said in place of an answer."""
        if self._stray or not self._first_note:
            return self.stray_text
        return errors.quote(jsonio.write_text(self._first_note))

    def feed(self, data: bytes) -> list[ReplyItem]:
        return self._read_frames(self.framer.feed(data))

    def close(self) -> list[ReplyItem]:
        return self._read_frames(self.framer.close())

    def _read_frames(self, frames: list[Frame]) -> list[ReplyItem]:
        for frame in frames:
            if not isinstance(frame, Payload):
                self._read_non_payload(frame)
                continue
            value = frame.value
            if type(value) is not dict:
                for member in as_list(value):
                    self._read_payload(as_object(member), None, frame.in_unknown_event)
                continue
            # A shortcut for nearly every event of nearly every stream: text in one choice.
            chunk = Chunk(value, frame.raw, UPSTREAM)
            if chunk.content and len(value["choices"]) == 1 and not _has_error(chunk):
                if not self.form:
                    self.form = "chunk"
                self._items.append(chunk)
            else:
                self._read_payload(value, frame.raw, frame.in_unknown_event)
        items = self._items
        self._items = []
        return items

    def _read_non_payload(self, frame: Comment | Stray | Ending) -> None:
        if isinstance(frame, Comment):
            self._items.append(frame)
        elif isinstance(frame, Stray):
            self._keep_stray(frame.text)
        else:
            self._end(frame)

    def _read_payload(self, value: Json, raw: bytes | None, in_unknown_event: bool) -> None:
        if isinstance(value.get("choices"), dict):
            value = {**value, "choices": [value["choices"]]}
            raw = None
        choices = [choice for choice in as_list(value.get("choices")) if isinstance(choice, dict)]
        looks_like_chat = choices or value.get("usage") or value.get("error")
        if not value or (in_unknown_event and not looks_like_chat):
            self._misframed_payloads += 1
            return
        for part in (value, *choices):
            if errors.reports_error(part):
                self._read_error(value, part)
                return

        if choices:
            self._read_choices(value, raw, choices)
        elif _is_chat_reply(value.get("data")):  # a gateway's own wrapper
            self._misframed_payloads += 1
            self._read_payload(value["data"], None, in_unknown_event)
        elif is_ollama_line(value):
            self._read_ollama_line(value)
        elif isinstance(value.get("message"), str):
            self._keep_stray(value["message"])
        else:
            note = Chunk(value, raw, UPSTREAM)
            if not self.form and not self._first_note:
                self._first_note = note.extras
                self._first_note.pop("usage", None)
            self._items.append(note)

    def _read_choices(self, value: Json, raw: bytes | None, choices: list[Json]) -> None:
        first = choices[0]
        delta = first.get("delta")
        has_text = not isinstance(delta, dict) and isinstance(first.get("text"), str)
        has_message = not delta and isinstance(first.get("message"), dict)
        if has_text:
            value = completion.text_as_chunk(value, is_first=not self.form)
            raw = None
            if not self.form:
                self.form = "text"
        elif has_message and self._is_whole_completion(first):
            self._read_completion(value)
            return
        elif has_message and self.form != "chunk":
            value = {**value, "choices": [_message_as_delta(choice) for choice in choices]}
            raw = None
            if not self.form:
                self.form = "text"
        elif not self.form:
            self.form = "chunk"

        if raw and isinstance(as_object(delta).get("content"), float):
            value = jsonio.read_exactly(raw.decode())  # 1.50 must not become "1.5"
        if isinstance(value.get("message"), dict) and not Chunk(value).has_payload:
            value = self._ollama.move_message_to_delta(value)
            raw = None
        if len(value["choices"]) == 1:
            self._items.append(Chunk(value, raw, UPSTREAM))
        else:
            self._items.extend(_split_by_choice(value, raw))

    def _is_whole_completion(self, choice: Json) -> bool:
        """A choice with a `message` may also be of a stream that calls its deltas so."""
        if self.form:
            return False
        return not self.framer.is_sse or bool(choice.get("finish_reason"))

    def _read_completion(self, value: Json) -> None:
        self.form = "completion"
        for body in completion.as_chunks(value, self._stream):
            self._items.append(Chunk(body, None, UPSTREAM))
        self._end(End.DONE)

    def _read_ollama_line(self, line: Json) -> None:
        if not self.form:
            self.form = "ollama"
        is_last = line.get("done") is True
        for body in self._ollama.translate(line):
            chunk = Chunk(body, None, UPSTREAM)
            if is_last and chunk.has_payload:
                chunk.sent_with = SentWith.FINISH
            self._items.append(chunk)
        if is_last:
            self._end(End.DONE)

    def _read_error(self, value: Json, report: Json) -> None:
        """`report` is the part of `value` that has the error: itself, or one of its choices."""
        if "choices" in value or "error" in value:
            self._keep_beside_error(value)
        if report.get("error"):
            report = {"error": report["error"]}
        self._end(errors.from_value(report))

    def _keep_beside_error(self, value: Json) -> None:
        """What shares a chunk with an error still reaches the client.

        If the answer has not begun, only payload and usage do.
        """
        members = _without_error(value)
        choices = as_list(members.get("choices"))
        if not choices and members.get("usage"):
            self._items.append(Chunk({**members, "choices": []}, None, UPSTREAM))
        for choice in choices:
            unfinished = {**_without_error(as_object(choice)), "finish_reason": None}
            chunk = Chunk({**members, "choices": [unfinished]}, None, UPSTREAM)
            adds_to_answer = self.form and not chunk.is_blank
            if chunk.has_payload or members.get("usage") or adds_to_answer:
                self._items.append(chunk)
            members = chunk.envelope()  # only the first chunk has usage and the like

    def _keep_stray(self, text: str) -> None:
        if self._has_ended:
            return  # whether text after the end is read at all depends on timing
        if len(self._stray) < _MAX_STRAY_CHARS:
            self._stray += text[:_MAX_STRAY_CHARS] + "\n"

    def _end(self, ending: Ending) -> None:
        self._has_ended = True
        self._items.append(ending)


def _split_by_choice(value: Json, raw: bytes | None) -> list[Chunk]:
    """Only the last chunk has the members beyond the envelope, such as usage."""
    event = None
    if raw:
        event = MultiChoiceEvent(raw, len(value["choices"]))
    envelope = {key: member for key, member in value.items() if key in ENVELOPE_KEYS}
    choices = [choice for choice in value["choices"] if isinstance(choice, dict)]
    chunks = []
    for choice in choices:
        members = value if choice is choices[-1] else envelope
        chunk = Chunk({**members, "choices": [choice]}, None, UPSTREAM)
        chunk.part_of = event
        chunks.append(chunk)
    return chunks


def _is_chat_reply(value: object) -> bool:
    choices = as_list(as_object(value).get("choices"))
    return any(as_object(choice).keys() & {"delta", "message"} for choice in choices)


def _has_error(chunk: Chunk) -> bool:
    return errors.reports_error(chunk.body) or errors.reports_error(chunk.choice or {})


def _without_error(members: Json) -> Json:
    return {key: value for key, value in members.items() if not key.startswith("error")}


def _message_as_delta(choice: Json) -> Json:
    """The members keep their order."""
    renamed = {}
    for key, value in choice.items():
        if key == "message":
            renamed["delta"] = value
        elif key != "delta":
            renamed[key] = value
    return renamed
