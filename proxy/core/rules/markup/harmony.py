import re
from typing import Annotated, ClassVar, Literal, NamedTuple

from msgspec import Meta

from proxy.core.model.offered_tools import OfferedTools
from proxy.core.model.stream_state import StreamState
from proxy.core.rules import base
from proxy.core.rules.base import RuleExample
from proxy.core.rules.markup.quoting import Quoting
from proxy.core.rules.markup.text_rule import TextRule
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json
from proxy.core.text.scanner import Markers, Scanner, Step

_OPENERS = Markers(["<|start|>", "<|channel|>"])
# The prompt ends inside the first header, so the reply may begin with its recipient.
_FIRST_OPENERS = Markers([*_OPENERS.all, "to=functions."])
_ENDS = Markers(["<|end|>", "<|return|>", "<|call|>", *_OPENERS.all])
_HEADER_END = "<|message|>"
_HEADER_MARKERS = Markers(["<|channel|>", "<|constrain|>", _HEADER_END])
_HEADER_WORDS = re.compile(r"[\w.=\- ]*")
_SPACE = Markers([" "])
# The last channel that a header names.
_CHANNEL = re.compile(r".*<\|channel\|>(?P<space> ?)\s*(?P<name>analysis|commentary|final)\b")
# `to=NAME` or `to=functions.NAME`, unless it is the assistant.
_RECIPIENT = re.compile(r"\bto=(?!assistant\b)(?:functions\.)?(?P<name>[\w.\-]+)")


class _MessageHeader(NamedTuple):
    text: str
    channel: str = ""  # empty if the text is no valid header
    recipient: str = ""
    is_spaced: bool = False  # LLM-jp puts a space after each marker


class _PendingCall(NamedTuple):
    """A message to a tool, which may yet become a call or go back to being text."""

    name: str
    arguments: str
    text: str  # the whole message, as it was written


class HarmonyOptions(base.Options, frozen=True):
    calls: Annotated[
        Literal["anywhere", "guarded", "never"],
        Meta(
            description="Which messages become calls: `anywhere`, `guarded` as in "
            "`text_tool_calls`, or `never`."
        ),
    ] = "anywhere"


class Harmony(TextRule):
    """Turns leaked gpt-oss channels into reasoning, content and tool calls.

    Symptom: The answer starts with `<|channel|>analysis<|message|>`.

    It acts only on content that opens with a channel header. `analysis` becomes reasoning; `final`
    and `commentary` become content. A message to a tool that the request allows becomes a call if
    it is a JSON object; any other addressed message is released as it was. With no config, calls
    are `guarded`. They are `never` made if `text_tool_calls` is off and this rule is not set.

    Can be wrong: An answer that really opens with such a header. A server that has already stripped
    the markers ("analysisCheck.assistantfinalNoon.") leaves nothing certain to go by, and is not
    repaired.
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
        self._pending: list[_PendingCall] = []
        self._in_analysis = False
        self._quoting = Quoting()

    def say(self, text: str) -> None:
        if self._parser:
            self._quoting.feed(text)
        super().say(text)

    def parse(self, text: Scanner) -> Step[None]:
        between = ""  # what stands before the next header
        # Many healthy answers open with newlines after their reasoning, and those must not wait.
        if not self.saw_reasoning or self._mode == "anywhere":
            between = yield from text.span()
        opener = yield from text.accept(_FIRST_OPENERS)
        header = yield from _read_header(text, opener)
        if not header.channel:
            self.say(between + header.text)
            return
        # If the first message goes back to being text, so does the white space before it.
        header = header._replace(text=between + header.text)
        while True:
            if header.recipient:
                end = yield from self._read_addressed_message(text, header)
            else:
                end = yield from self._read_message(text, header, between)
            if end in _OPENERS.all:
                between = ""
                opener = end
            else:
                blank = yield from text.span()
                between = (end or "") + blank
                opener = yield from text.accept(_OPENERS)
                if not opener and not (yield from text.peek()):
                    break
            header = yield from _read_header(text, opener)
        if self.has_stopped() and not self.saw_call:
            self._release_as_calls()
        else:
            self._release_as_text()

    def _read_message(
        self, text: Scanner, header: _MessageHeader, between: str
    ) -> Step[str | None]:
        """Read reasoning or content, and return the marker that ended it."""
        self._release_as_text()
        if header.channel:
            self._in_analysis = header.channel == "analysis"
        sink = self.think if self._in_analysis else self.say
        if not header.channel:
            # The previous message only quoted these markers, and goes on.
            sink(between + header.text)
        if header.is_spaced:
            yield from text.accept(_SPACE)
        while True:
            end = yield from text.until(_ENDS, sink)
            if end is None:
                return None
            is_quoted = end in _OPENERS.all and self._quoting.is_in_code
            if not is_quoted:
                return end
            sink(end)

    def _read_addressed_message(self, text: Scanner, header: _MessageHeader) -> Step[str | None]:
        """Read a message with its end. Return the next one's opener, if that is what ended it."""
        self._in_analysis = False
        blank = yield from text.span()
        json_text = yield from _read_json_prefix(text)
        pieces = [blank, json_text]
        end = yield from text.until(_ENDS, pieces.append)
        body = "".join(pieces)
        if end in _OPENERS.all:
            self._add_call(_PendingCall(header.recipient, body.strip(), header.text + body))
            return end
        blank = yield from text.span()
        whole = header.text + body + (end or "") + blank
        self._add_call(_PendingCall(header.recipient, body.strip(), whole))
        return None

    def _add_call(self, call: _PendingCall) -> None:
        """A valid call that is guarded stays pending until the reply ends."""
        request = self.stream.request
        call = call._replace(name=OfferedTools(request.tools).find(call.name) or call.name)
        self._pending.append(call)
        is_allowed = call.name in request.callable_tools
        is_valid = is_allowed and jsonio.read_object(call.arguments) is not None
        if not is_valid or self._mode == "never":
            self._release_as_text()
        elif self._mode == "anywhere":
            self._release_as_calls()

    def _release_as_calls(self) -> None:
        for call in self._pending:
            self.call(call.name, call.arguments)
        self._pending = []

    def _release_as_text(self) -> None:
        self.say("".join(call.text for call in self._pending))
        self._pending = []


def _read_header(text: Scanner, opener: str | None) -> Step[_MessageHeader]:
    """Read on from an opener, for as long as the text could be a header."""
    if not opener:
        return _MessageHeader("")
    pieces = [opener]
    while pieces[-1] != _HEADER_END:
        words = yield from text.span(_HEADER_WORDS)
        pieces.append(words)
        marker = yield from text.accept(_HEADER_MARKERS)
        if not marker:
            return _MessageHeader("".join(pieces))
        pieces.append(marker)
    return _parse_header("".join(pieces))


def _parse_header(text: str) -> _MessageHeader:
    channel = _CHANNEL.match(text)
    if not channel:
        return _MessageHeader(text)
    recipient = _RECIPIENT.search(text)
    if recipient:
        return _MessageHeader(text, channel["name"], recipient["name"])
    return _MessageHeader(text, channel["name"], is_spaced=bool(channel["space"]))


def _read_json_prefix(text: Scanner) -> Step[str]:
    """Take as much as reads as JSON, so that a marker inside a string does not end the message."""
    text.mark()
    yield from text.json()
    length = text.rewind()
    return text.take(length)
