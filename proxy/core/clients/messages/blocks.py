"""The content blocks of an answer. Each keeps its text until that is taken."""

import re
from typing import ClassVar

from proxy.core.text import jsonio
from proxy.core.text.brackets import Brackets
from proxy.core.text.jsonio import Json

# Clients drop thinking that has no signature, or show it as text. Nothing ever checks this one.
_SIGNATURE = "ssefix"
_CONTROL_CHARACTER = re.compile(r"([\x00-\x1f])")


class Block:
    delta_type: ClassVar[str]
    delta_key: ClassVar[str]
    last_delta: ClassVar[Json | None] = None

    def __init__(self) -> None:
        self._pieces: list[str] = []

    @property
    def is_whole(self) -> bool:
        """Whether it may be closed."""
        return True

    def add(self, text: str) -> None:
        self._pieces.append(text)

    def take(self) -> str:
        text = "".join(self._pieces)
        self._pieces.clear()
        return text

    def opening(self) -> Json:
        """As its start event has it."""
        raise NotImplementedError

    def body(self) -> Json | None:
        """With all that has not been taken. None if that is not fit to send."""
        raise NotImplementedError

    def as_far_as_it_came(self) -> Json:
        return self.opening() | {self.delta_key: "".join(self._pieces)}


class TextBlock(Block):
    delta_type = "text_delta"
    delta_key = "text"

    def opening(self) -> Json:
        return {"type": "text", "text": ""}

    def body(self) -> Json:
        return {"type": "text", "text": "".join(self._pieces)}


class ThinkingBlock(Block):
    delta_type = "thinking_delta"
    delta_key = "thinking"
    last_delta: ClassVar[Json] = {"type": "signature_delta", "signature": _SIGNATURE}

    def opening(self) -> Json:
        return {"type": "thinking", "thinking": "", "signature": ""}

    def body(self) -> Json:
        return {"type": "thinking", "thinking": "".join(self._pieces), "signature": _SIGNATURE}


class ToolUseBlock(Block):
    delta_type = "input_json_delta"
    delta_key = "partial_json"

    def __init__(self, call_id: str, name: str) -> None:
        super().__init__()
        self.is_damaged = False  # its arguments are not one object, and never will be
        self._header = {"type": "tool_use", "id": call_id, "name": name}
        self._brackets: Brackets | None = None  # from the first bracket on
        self._has_ended = False

    @property
    def is_whole(self) -> bool:
        return self._has_ended and not self.is_damaged

    @property
    def has_begun(self) -> bool:
        return self._brackets is not None

    def add(self, text: str) -> None:
        """A raw line break in a string is escaped, since the SDKs raise on one."""
        for piece in _CONTROL_CHARACTER.split(text):
            is_in_string = self._brackets is not None and self._brackets.is_in_string
            if is_in_string and _CONTROL_CHARACTER.fullmatch(piece):
                self._add_piece(jsonio.write_text(piece).strip('"'))
            else:
                self._add_piece(piece)

    def _add_piece(self, text: str) -> None:
        """White space around the object is no part of it, and some clients trip over it."""
        if self._has_ended:
            self.is_damaged = self.is_damaged or bool(text.strip())
            return
        if self._brackets is None:
            text = text.lstrip()
            if not text:
                return
            self._brackets = Brackets()
            self.is_damaged = not text.startswith("{")
        end = self._brackets.feed(text)
        super().add(text[:end])
        if end is not None:
            self._has_ended = True
            self._add_piece(text[end:])

    def opening(self) -> Json:
        return self._header | {"input": {}}

    def body(self) -> Json | None:
        arguments = jsonio.read_object("".join(self._pieces))
        if not self.is_whole or arguments is None:
            return None
        return self._header | {"input": arguments}
