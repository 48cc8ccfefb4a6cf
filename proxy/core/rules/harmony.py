import re

from proxy.core import jsonio
from proxy.core.rules.base import Example
from proxy.core.rules.text_rule import TextRule
from proxy.core.scanner import Markers, Scanner, Sink, Step

_OPENERS = Markers(["<|start|>", "<|channel|>"])
_ENDS = Markers(["<|end|>", "<|return|>", "<|call|>", "<|start|>", "<|channel|>"])
_HEADER_MARKERS = Markers(["<|channel|>", "<|constrain|>", "<|message|>"])
_HEADER_WORDS = re.compile(r"[\w.=\- ]*")
_CHANNEL = re.compile(r"<\|channel\|>\s*(analysis|commentary|final)\b")
_RECIPIENT = re.compile(r"\bto=(?:functions\.)?([\w.\-]+)")


class Harmony(TextRule):
    """Turns leaked gpt-oss channels into reasoning, content and tool calls.

    Symptom: The answer starts with `<|channel|>analysis<|message|>`.

    It acts only on content that opens with a channel header. `analysis` becomes reasoning; `final` and `commentary`
    become content. A message to a declared tool becomes a call if it is a JSON object; any other addressed message is
    released as it was.

    Can be wrong: A server that has already stripped the markers ("analysisCheck.assistantfinalNoon.") leaves nothing
    certain to go by, and is not repaired.
    """

    name = "harmony"
    default = False
    example = Example(
        ["<|channel|>analysis<|message|>Check.", "<|end|><|start|>assistant<|channel|>final<|message|>Noon."]
    )

    def parse(self, text: Scanner) -> Step[None]:
        sink: Sink | None = None  # of the message that is being read
        between = yield from text.span()
        opener = yield from text.accept(_OPENERS)
        while True:
            header = (yield from _header(text, opener)) if opener else ""
            channel = _CHANNEL.search(header) if header.endswith("<|message|>") else None
            if channel and (recipient := _RECIPIENT.search(header)):
                sink = self.say
                end = yield from self._addressed(text, header, recipient[1])
            else:
                if channel:
                    sink = self.think if channel[1] == "analysis" else self.say
                elif sink is None:
                    self.say(between + header)
                    return
                else:
                    sink(between + header)  # markers that the message only quoted
                end = yield from text.until(_ENDS, sink)
            if end in _OPENERS.all:
                between, opener = "", end
                continue
            between = (end or "") + (yield from text.span())
            opener = yield from text.accept(_OPENERS)
            if not opener and not (yield from text.peek()):
                return

    def _addressed(self, text: Scanner, header: str, name: str) -> Step[str | None]:
        body = [(yield from text.span()), (yield from _json_as_far_as_it_goes(text))]
        end = yield from text.until(_ENDS, body.append)
        arguments = "".join(body).strip()
        if name in self.stream.request.callable_tools and jsonio.read_object(arguments) is not None:
            self.call(name, arguments)
        else:
            self.say(header + "".join(body) + ("" if end is None or end in _OPENERS.all else end))
        return end


def _header(text: Scanner, opener: str) -> Step[str]:
    parts = [opener]
    while parts[-1] != "<|message|>":
        parts.append((yield from text.span(_HEADER_WORDS)))
        if not (marker := (yield from text.accept(_HEADER_MARKERS))):
            break
        parts.append(marker)
    return "".join(parts)


def _json_as_far_as_it_goes(text: Scanner) -> Step[str]:
    """Reading it as JSON keeps a marker inside a string from ending the message."""
    text.mark()
    yield from text.json()
    return text.take(text.rewind())
