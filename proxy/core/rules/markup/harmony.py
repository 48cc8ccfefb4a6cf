import re
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from proxy.core.model.stream_state import StreamState
from proxy.core.rules import base
from proxy.core.rules.base import RuleExample
from proxy.core.rules.markup.quoting import Quoting
from proxy.core.rules.markup.text_rule import TextRule
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json
from proxy.core.text.scanner import Markers, Scanner, Sink, Step

_OPENERS = Markers(["<|start|>", "<|channel|>"])
_FIRST_OPENERS = Markers(
    [*_OPENERS.all, "to=functions."]
)  # the prompt ends inside the first header
_ENDS = Markers(["<|end|>", "<|return|>", "<|call|>", *_OPENERS.all])
_HEADER_MARKERS = Markers(["<|channel|>", "<|constrain|>", "<|message|>"])
_HEADER_WORDS = re.compile(r"[\w.=\- ]*")
_SPACE = Markers([" "])
_CHANNEL = re.compile(
    r".*<\|channel\|>(?P<space> ?)\s*(?P<name>analysis|commentary|final)\b"
)  # the last one
_RECIPIENT = re.compile(r"\bto=(?!assistant\b)(?:functions\.)?([\w.\-]+)")


class HarmonyOptions(base.Options, frozen=True):
    calls: Annotated[
        Literal["anywhere", "guarded", "never"],
        Meta(
            description="Which messages become calls: `anywhere`, `guarded` as in `text_tool_calls`, or `never`."
        ),
    ] = "anywhere"


class Harmony(TextRule):
    """Turns leaked gpt-oss channels into reasoning, content and tool calls.

    Symptom: The answer starts with `<|channel|>analysis<|message|>`.

    It acts only on content that opens with a channel header. `analysis` becomes reasoning; `final` and `commentary`
    become content. A message to a tool that the request allows becomes a call if it is a JSON object; any other
    addressed message is released as it was. With no config, calls are `guarded`. They are `never` made if
    `text_tool_calls` is off and this rule is not set.

    Can be wrong: An answer that really opens with such a header. A server that has already stripped the markers
    ("analysisCheck.assistantfinalNoon.") leaves nothing certain to go by, and is not repaired.
    """

    name = "harmony"
    default = True
    default_options: ClassVar[Json] = {"calls": "guarded"}
    Options = HarmonyOptions
    example = RuleExample(
        [
            "<|channel|>analysis<|message|>Check.",
            "<|end|><|start|>assistant<|channel|>final<|message|>Noon.",
        ]
    )

    def __init__(self, stream: StreamState, options: HarmonyOptions) -> None:
        super().__init__(stream, options)
        self._mode = options.calls
        self._calls: list[tuple[str, str]] = []  # that wait for the reply's end
        self._calls_as_text: list[str] = []
        self._quoting = Quoting()

    def say(self, text: str) -> None:
        if self._parser:
            self._quoting.feed(text)
        super().say(text)

    def parse(self, text: Scanner) -> Step[None]:
        sink: Sink | None = None  # of the message that is being read
        # Many healthy answers open with newlines after their reasoning, and those must not wait.
        between = (
            "" if self.saw_reasoning and self._mode != "anywhere" else (yield from text.span())
        )
        opener = yield from text.accept(_FIRST_OPENERS)
        while True:
            header = (yield from _header(text, opener)) if opener else ""
            channel = _CHANNEL.match(header) if header.endswith("<|message|>") else None
            if channel and (recipient := _RECIPIENT.search(header)):
                end = yield from self._addressed(
                    text, header if sink else between + header, recipient[1]
                )
                sink = self.say
            else:
                self._settle_calls(are_calls=False)
                if channel:
                    sink = self.think if channel["name"] == "analysis" else self.say
                    if channel["space"]:  # LLM-jp puts one after each marker
                        yield from text.accept(_SPACE)
                elif sink is None:
                    self.say(between + header)
                    return
                else:
                    sink(between + header)  # markers that the message only quoted
                while (
                    end := (yield from text.until(_ENDS, sink))
                ) in _OPENERS.all and self._quoting.is_in_code:
                    sink(end or "")
            if end in _OPENERS.all:
                between, opener = "", end
                continue
            between = (end or "") + (yield from text.span())
            opener = yield from text.accept(_OPENERS)
            if not opener and not (yield from text.peek()):
                self._settle_calls(self.has_stopped() and not self.saw_call)
                return

    def _addressed(self, text: Scanner, header: str, name: str) -> Step[str | None]:
        """Read a message with its end. Return the next one's opener, if that is what ended it."""
        body = [(yield from text.span()), (yield from _json_as_far_as_it_goes(text))]
        end = yield from text.until(_ENDS, body.append)
        arguments, opener = "".join(body).strip(), end if end in _OPENERS.all else None
        self._calls.append((name, arguments))
        self._calls_as_text += [header, *body] + (
            [] if opener else [end or "", (yield from text.span())]
        )
        is_call = (
            name in self.stream.request.callable_tools and jsonio.read_object(arguments) is not None
        )
        if not is_call or self._mode != "guarded":
            self._settle_calls(is_call and self._mode == "anywhere")
        return opener

    def _settle_calls(self, are_calls: bool) -> None:
        for call in self._calls if are_calls else ():
            self.call(*call)
        self.say("" if are_calls else "".join(self._calls_as_text))
        self._calls, self._calls_as_text = [], []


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
