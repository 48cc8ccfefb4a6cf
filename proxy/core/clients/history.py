"""Builds the messages of a chat request from another API's conversation.

A conversation that has grown gives the same messages and then more, so that the server's prompt
cache holds.
"""

from dataclasses import dataclass, field

from proxy.core.model.chunk import REASONING_KEYS
from proxy.core.text.jsonio import Json

PARAGRAPH_BREAK = "\n\n"


@dataclass
class _AssistantTurn:
    """All that the assistant wrote in one go, and the results of its calls.

    The results follow it at once, wherever the client had put them.
    """

    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)
    attachments: list[Json] = field(default_factory=list)  # a tool message can hold only text
    _follows_text: bool = False

    def add_text(self, text: str) -> None:
        if text:
            if self._follows_text:
                self.texts.append(PARAGRAPH_BREAK)
            self._follows_text = True
        self.texts.append(text)

    def add_thoughts(self, thoughts: list[str]) -> None:
        self.thoughts.extend(thoughts)
        self._follows_text = False  # text on both sides of a thought was one text to the model

    def messages(self) -> list[Json]:
        reasoning = PARAGRAPH_BREAK.join(filter(None, self.thoughts))
        messages = []
        if self.texts or reasoning or self.calls:
            messages.append(self._assistant_message(reasoning))
        messages.extend(self.results)
        if self.attachments:
            messages.append({"role": "user", "content": self.attachments})
        return messages

    def _assistant_message(self, reasoning: str) -> Json:
        message: Json = {"role": "assistant", "content": "".join(self.texts)}
        if reasoning:
            # llama.cpp reads only one of these keys, and Ollama only the other.
            for key in REASONING_KEYS:
                message[key] = reasoning
        if self.calls:
            message["tool_calls"] = self.calls
        return message


class ChatHistory:
    """Takes a conversation's pieces in their order. `parts` are chat's content parts."""

    def __init__(self, separator: str) -> None:
        """`separator` stands between the texts of one message."""
        self._separator = separator
        self._system_texts: list[str] = []
        self._history: list[Json | _AssistantTurn] = []  # each `Json` is a user's message
        self._turns_by_call_id: dict[str, _AssistantTurn] = {}

    @property
    def call_ids(self) -> frozenset[str]:
        return frozenset(self._turns_by_call_id)

    def add_system(self, parts: list[Json]) -> None:
        """A late one becomes the user's.

        Templates refuse it where it is, and moving it to the top would spoil the prompt cache.
        """
        if self._history or not is_only_text(parts):
            self.add_user(parts)
        else:
            self._system_texts.append(self.text_of(parts))

    def add_user(self, parts: list[Json]) -> None:
        if is_only_text(parts):
            self._history.append({"role": "user", "content": self.text_of(parts)})
        else:
            self._history.append({"role": "user", "content": parts})

    def add_answer(self, text: str) -> None:
        self._open_turn().add_text(text)

    def add_thoughts(self, thoughts: list[str]) -> None:
        self._open_turn().add_thoughts(thoughts)

    def add_call(self, call_id: str, name: str, arguments: str, **extras: object) -> None:
        function = {"name": name, "arguments": arguments}
        turn = self._open_turn()
        turn.calls.append({"id": call_id, "type": "function", "function": function, **extras})
        self._turns_by_call_id[call_id] = turn

    def add_result(self, call_id: str, parts: list[Json], prefix: str = "") -> None:
        turn = self._turns_by_call_id.get(call_id)
        if turn is None:
            turn = self._new_turn()
        text = prefix + self.text_of(parts)
        turn.results.append({"role": "tool", "tool_call_id": call_id, "content": text})
        turn.attachments.extend(part for part in parts if part["type"] != "text")

    def text_of(self, parts: list[Json]) -> str:
        return self._separator.join(part["text"] for part in parts if part["type"] == "text")

    def messages(self) -> list[Json]:
        messages = []
        if self._system_texts:
            messages.append({"role": "system", "content": PARAGRAPH_BREAK.join(self._system_texts)})
        for entry in self._history:
            if isinstance(entry, _AssistantTurn):
                messages.extend(entry.messages())
            else:
                messages.append(entry)
        return messages

    def _open_turn(self) -> _AssistantTurn:
        """The turn that the assistant's next item belongs to. A result or the user ends a turn."""
        if self._history:
            latest = self._history[-1]
            if isinstance(latest, _AssistantTurn) and not latest.results:
                return latest
        return self._new_turn()

    def _new_turn(self) -> _AssistantTurn:
        turn = _AssistantTurn()
        self._history.append(turn)
        return turn


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def is_only_text(parts: list[Json]) -> bool:
    return all(part["type"] == "text" for part in parts)
