"""Turns a reply's bytes into chunks. Its form is told from the payloads, never from the API that was asked."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from proxy.core.decode import completion, errors
from proxy.core.decode.framing import Comment, Frame, Framer, Payload, Stray
from proxy.core.decode.ollama_reply import OllamaReply, is_ollama_line
from proxy.core.model.chunk import ENVELOPE_KEYS, Chunk
from proxy.core.model.failure import End, Ending
from proxy.core.model.stream_state import StreamState
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_object

Item: TypeAlias = Chunk | Comment | Ending

_MAX_STRAY = 4096


class Reader:
    def __init__(self, stream: StreamState) -> None:
        self.form = ""  # of the first payload: "chunk", "completion", "text" or "ollama"
        self._stream = stream
        self.framer = Framer(stream.limits)
        self._ollama = OllamaReply(stream)
        self._skipped = 0
        self._stray = ""  # the first text that belongs to no event, to explain a failure with
        self._ended = False
        self._items: list[Item] = []

    @property
    def framing_faults(self) -> int:
        unframed = self.form == "chunk" and not self.framer.is_sse
        return self.framer.faults + self._skipped + unframed

    @property
    def stray_text(self) -> str:
        return errors.quote(self._stray)

    def feed(self, data: bytes) -> list[Item]:
        return self._read(self.framer.feed(data))

    def close(self) -> list[Item]:
        return self._read(self.framer.close())

    def _read(self, frames: list[Frame]) -> list[Item]:
        for frame in frames:
            if not isinstance(frame, Payload):
                self._other(frame)
                continue
            value = frame.value
            chunk = Chunk(value, frame.raw, "") if type(value) is dict else None
            if chunk and chunk.content and len(value["choices"]) == 1 and not _has_error(chunk):
                self.form = self.form or "chunk"
                self._items.append(chunk)  # nearly every event of nearly every stream
            elif chunk:
                self._payload(value, frame.raw, frame.foreign)
            else:
                for member in as_list(value):
                    self._payload(as_object(member), None, frame.foreign)
        items, self._items = self._items, []
        return items

    def _other(self, frame: Comment | Stray | Ending) -> None:
        if not isinstance(frame, Stray):
            self._ended |= not isinstance(frame, Comment)
            self._items.append(frame)
        elif (
            len(self._stray) < _MAX_STRAY and not self._ended
        ):  # what follows the end may or may not have been read
            self._stray += frame.text[:_MAX_STRAY] + "\n"

    def _payload(self, value: Json, raw: bytes | None, foreign: bool) -> None:
        if isinstance(value.get("choices"), dict):
            value, raw = {**value, "choices": [value["choices"]]}, None
        choices = [choice for choice in as_list(value.get("choices")) if isinstance(choice, dict)]
        if not value or (
            foreign and not choices and not value.get("usage") and not value.get("error")
        ):
            self._skipped += 1
        elif report := next(
            (part for part in (value, *choices) if errors.reports_error(part)), None
        ):
            self._error(value, report)
        elif is_ollama_line(value):
            self.form = self.form or "ollama"
            self._add(self._ollama.translate(value), "finish" if value.get("done") is True else "")
            if value.get("done") is True:
                self._other(End.DONE)
        elif not choices and isinstance(value.get("message"), str):
            self._other(Stray(value["message"]))
        elif not choices:
            self._items.append(Chunk(value, raw, ""))
        else:
            self._choices(value, raw, choices)

    def _choices(self, value: Json, raw: bytes | None, choices: list[Json]) -> None:
        first = choices[0]
        if not isinstance(first.get("delta"), dict) and isinstance(first.get("text"), str):
            value, raw = completion.text_as_chunk(value, opening=not self.form), None
            self.form = self.form or "text"
        elif (
            not first.get("delta")
            and isinstance(first.get("message"), dict)
            and self.form != "chunk"
        ):
            if not self.form and not (self.framer.is_sse and not first.get("finish_reason")):
                self.form = "completion"
                self._add(completion.explode(value, self._stream))
                self._other(End.DONE)
                return
            self.form = self.form or "text"  # a stream that calls its deltas `message`
            value, raw = (
                {**value, "choices": [_renamed(choice, "message", "delta") for choice in choices]},
                None,
            )
        self.form = self.form or "chunk"
        if raw and isinstance(as_object(first.get("delta")).get("content"), float):
            value = jsonio.read_exactly(raw.decode())  # 1.50 must not become "1.5"
        if isinstance(value.get("message"), dict) and not Chunk(value).has_payload:
            value, raw = self._ollama.lift(value), None
        if len(value["choices"]) == 1:
            self._items.append(Chunk(value, raw, ""))
            return
        envelope = {key: member for key, member in value.items() if key in ENVELOPE_KEYS}
        entries = [choice for choice in value["choices"] if isinstance(choice, dict)]
        part_of = (raw, len(value["choices"])) if raw else None
        for entry in entries:
            part = Chunk(
                {**(value if entry is entries[-1] else envelope), "choices": [entry]}, None, ""
            )
            part.part_of = part_of
            self._items.append(part)

    def _error(self, value: Json, report: Json) -> None:
        """What shares a chunk with an error still reaches the client. Before any answer, only text and usage do."""
        rest = _without_error(value) if "choices" in value or "error" in value else {}
        choices = [
            _without_error(each) | {"finish_reason": None}
            for each in map(as_object, as_list(rest.get("choices")))
        ]
        for choice in choices or [{}]:
            chunk = Chunk({**rest, "choices": [choice] if choice else []})
            if (
                chunk.has_payload
                or rest.get("usage")
                or (self.form and choice and not chunk.is_blank)
            ):
                self._add([chunk.body])
            rest = chunk.envelope()
        self._other(
            errors.from_value({"error": report["error"]} if report.get("error") else report)
        )

    def _add(self, bodies: Iterable[Json], split_from: str = "") -> None:
        for body in bodies:
            self._items.append(chunk := Chunk(body, None, ""))
            chunk.split_from = split_from if chunk.has_payload else ""


def _has_error(chunk: Chunk) -> bool:
    return errors.reports_error(chunk.body) or errors.reports_error(chunk.choice or {})


def _without_error(members: Json) -> Json:
    return {key: value for key, value in members.items() if not key.startswith("error")}


def _renamed(members: Json, old: str, new: str) -> dict[str, Any]:
    return {new if key == old else key: value for key, value in members.items() if key != new}
