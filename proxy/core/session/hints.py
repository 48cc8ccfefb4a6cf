"""Notices, once an answer is over, that a setting would have helped.

A rule that is off is tried on the answer's text. `replay` and the doctor take their settings to try
from here too.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from proxy.core.model.answer import Answer
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import Ending, Failure
from proxy.core.rules import RULES
from proxy.core.rules.base import Rule
from proxy.core.rules.calls.text_tool_calls import CallsOfAnyTool
from proxy.core.rules.markup.quoting import Quoting
from proxy.core.rules.markup.think_tags import THINK_TAGS
from proxy.core.rules.selection import OFF, ON, RuleSetting
from proxy.core.rules.structure.finish_reason import NO_END_MARKER
from proxy.core.session.attempts import ChatAttempt
from proxy.core.session.config_scope import MAX_SHOWN_NAME, ConfigScope
from proxy.core.text import jsonio
from proxy.core.text.jsonio import as_list, as_object

BLANK = "blank_answer"
UNKNOWN_TOOL = "unknown_tool"

_STARTS_INSIDE = RuleSetting(options={"starts_inside": True})
# The closing tag in quotes, or as a word in a sentence.
_MENTION = re.compile(r"""(["'])</think>\1| </think>(?: [a-z]|[.,;:)])""")
# Three pieces, each of which begins with the one before, and the start of a fourth.
_SNOWBALL = re.compile(r"(.{1,30}?)(\1.{1,30}?)(\2.{1,30}?)\3", re.DOTALL)
# Without one of these no text is a call, so most answers need not be parsed again. They are apart,
# since a search is quick only if a pattern opens with a fixed character.
_SIGNS_OF_CALL = (
    re.compile(r"[<\[][^<>\s]{0,40}(?i:tool|call|func|action|invoke|python|message_sep)"),
    re.compile(r'"(?i:name)"\s*:'),
    re.compile(r"\A\s*\[\w+\("),
)
_TAG_STARTS = tuple({opener[0] for opener in THINK_TAGS})
_MAX_BRACKETS = 512  # each costs the parser far more than other text does
_EDGE_CHARS = 200
_SHORTEST_REPLAY = 16


@dataclass(frozen=True)
class Hint:
    """A symptom that an answer has shown, and the setting that would cure it."""

    name: str  # a rule's, or that of a symptom which no rule cures
    symptom: str
    rule: str = ""  # the cure, if a rule is one
    setting: RuleSetting = ON
    scope: ConfigScope = field(default_factory=ConfigScope)
    settings: tuple[str, ...] = ()  # lines for the config, if the cure is no rule

    @property
    def flag(self) -> str:
        if not self.rule:
            return ""
        if not self.setting.enabled:
            return f"--rule {self.rule}=false"
        flags = []
        for key, value in self.setting.options.items():
            flags.append(f"--rule {self.rule}.{key}={str(value).lower()}")
        return " ".join(flags) or f"--rule {self.rule}"

    @property
    def config_lines(self) -> list[str]:
        if not self.rule:
            return [self.scope.line(setting) for setting in self.settings]
        value = jsonio.write_text(self.setting.enabled)
        if self.setting.options:
            options = self.setting.options.items()
            members = [f"{key} = {jsonio.write_text(option)}" for key, option in options]
            value = "{ " + ", ".join(members) + " }"
        return [self.scope.line(f"rules.{self.rule} = {value}")]

    def __str__(self) -> str:
        finding = f"model {self.scope.model!r} {self.symptom}"
        in_config = f"in {self.scope.table}: {' and '.join(self.config_lines)}"
        if self.rule:
            return f"{finding}; the cure is {self.flag} (for every model), or {in_config}"
        if self.settings:
            return f"{finding}, or set {in_config}"
        return finding


def scope_of(attempt: ChatAttempt) -> ConfigScope:
    return ConfigScope(attempt.stream.request.model[:MAX_SHOWN_NAME], attempt.target.glob)


def find_hints(
    answer: Answer, attempt: ChatAttempt, finish: str, ending: Ending
) -> tuple[Hint, ...]:
    if attempt.target.policy.profile == "off":
        return ()
    scope = scope_of(attempt)
    hints = _HintFinder(answer, attempt).find(finish, ending)
    return tuple(replace(hint, scope=scope) for hint in hints)


def setting_to_try(rule: str, content: str, has_reasoning: bool) -> RuleSetting:
    """How a rule that is off would best be turned on for this answer."""
    if rule == "think_tags" and not has_reasoning and _closes_unopened_block(content):
        return _STARTS_INSIDE
    return ON


class _HintFinder:
    """Looks at no more text than it takes, since the answer's end waits for this."""

    def __init__(self, answer: Answer, attempt: ChatAttempt) -> None:
        self._answer = answer
        self._content = str(answer.content)
        self._stream = attempt.stream
        self._running = attempt.selection
        self._configured = attempt.target.policy.rules

    def find(self, finish: str, ending: Ending) -> Iterator[Hint]:
        if isinstance(ending, Failure):
            yield from self._about_failure(ending)
        elif not self._content.strip() and not self._answer.has_other_payload:
            yield from self._about_blank_answer(finish)
        else:
            yield from self._about_markup()
            yield from self._about_repeats()

    def _about_failure(self, failure: Failure) -> Iterator[Hint]:
        is_clean_end = failure.code == "stream_cut" and failure.message == NO_END_MARKER
        is_habit = is_clean_end and not self._stream.learnt.ends_streams
        if is_habit and "assume_finished" not in self._configured:
            symptom = "sends no end marker; if its answers are whole all the same, that is no error"
            yield _turn_on("assume_finished", symptom)

    def _about_blank_answer(self, finish: str) -> Iterator[Hint]:
        tokens = as_object(self._stream.usage).get("completion_tokens")
        has_generated = self._answer.has_reasoning or (isinstance(tokens, int) and tokens > 1)
        if finish == "content_filter" or not has_generated:
            return
        if finish == "length":
            cure = "raise the client's max_tokens, or the context"
            yield Hint(BLANK, f"reached its token limit before any answer; {cure}")
        elif not self._answer.has_reasoning:
            cure = "ssefix doctor may find out why"
            yield Hint(BLANK, f"generated tokens, yet its answer is blank; {cure}")
        elif getattr(self._running.get("think_tags"), "starts_inside", False):
            symptom = "has a blank answer, since it never closed the block of starts_inside"
            yield Hint(BLANK, symptom, "think_tags", OFF)
        elif self._stream.request.json_schema is not None:
            cure = "turn its thinking off, or the server's parser of reasoning"
            yield Hint(
                BLANK, f"was asked for JSON, and wrote only reasoning, which does not fit; {cure}"
            )
        else:
            symptom = "has a blank answer, and all of its text is reasoning"
            yield Hint(BLANK, symptom, "reasoning_field", RuleSetting(options={"name": "content"}))

    def _about_markup(self) -> Iterator[Hint]:
        content = self._content
        # With this setting, the block of reasoning in the content is ssefix's own.
        has_own_block = getattr(self._running.get("reasoning_field"), "name", "") == "content"
        if not has_own_block:
            yield from self._about_reasoning()

        ends_in_a_tag = content.rstrip().endswith(">")
        if ends_in_a_tag and self._would_change_text("special_tokens", content[-_EDGE_CHARS:]):
            yield _turn_on("special_tokens", "ends its answer with a control token")

        has_stops = self._stream.request.stop_strings and not has_own_block
        if has_stops and self._would_change_text("stop_strings", content):
            yield _turn_on("stop_strings", "goes on past a stop string")

        yield from self._about_calls()

    def _about_reasoning(self) -> Iterator[Hint]:
        start = self._content[:_EDGE_CHARS]
        if start.lstrip().startswith(_TAG_STARTS) and self._would_change_text("think_tags", start):
            yield _turn_on("think_tags", "has its reasoning in the answer, between tags")
            return
        configured = self._configured.get("think_tags", ON)
        if not configured.enabled or "starts_inside" in configured.options:
            return
        setting = setting_to_try("think_tags", self._content, self._answer.has_reasoning)
        if setting == _STARTS_INSIDE:
            symptom = "has its reasoning in the answer, up to a closing tag"
            yield Hint("think_tags", symptom, "think_tags", setting)

    def _about_calls(self) -> Iterator[Hint]:
        content = self._content
        may_have_call = self._stream.request.tools and not self._answer.has_other_payload
        if not may_have_call or "text_tool_calls" not in self._running:
            return
        has_few_brackets = content.count("<") + content.count("[") <= _MAX_BRACKETS
        if not has_few_brackets or not any(sign.search(content) for sign in _SIGNS_OF_CALL):
            return
        names = self._names_called_in(content)
        unknown = [name for name in names if name not in self._stream.request.tools]
        if unknown:
            name = unknown[0][:MAX_SHOWN_NAME]
            symptom = (
                f"wrote a call of {name!r}, which the request does not offer, so it stays text"
            )
            yield Hint(UNKNOWN_TOOL, symptom)
        # The rule is on by default, but takes more when it is turned on by name.
        elif names and "text_tool_calls" not in self._configured:
            symptom = "has a tool call in the midst of its text, which was not run"
            yield _turn_on("text_tool_calls", symptom)

    def _names_called_in(self, content: str) -> list[str]:
        rule = CallsOfAnyTool(replace(self._stream), CallsOfAnyTool.Options())
        names = []
        for chunk in _run(rule, _chunk_of(content)):
            for call in as_list(chunk.delta.get("tool_calls")):
                names.append(call["function"]["name"])
        return names

    def _about_repeats(self) -> Iterator[Hint]:
        if self._is_unset("cumulative_content") and _snowballs(self._content):
            yield _turn_on("cumulative_content", "restates all of its text in each delta")
        last = self._answer.closing_delta
        is_replayed = len(last) >= _SHORTEST_REPLAY and self._content == last * 2
        if self._is_unset("final_replay") and is_replayed:
            yield _turn_on("final_replay", "sends its whole answer again at the end")

    def _is_unset(self, rule: str) -> bool:
        """A rule that the user has turned on or off gets no hint."""
        return rule not in self._configured and rule not in self._running

    def _would_change_text(self, name: str, text: str) -> bool:
        """Whether the rule would change this text, if it were turned on by name."""
        if not text or name in self._configured:
            return False
        is_on_by_profile = name in self._running and not RULES[name].default
        if is_on_by_profile:
            return False
        rule = RULES[name](replace(self._stream), RULES[name].Options())
        chunk = _chunk_of(text)
        return _run(rule, chunk) != [chunk]


def _chunk_of(content: str) -> Chunk:
    return Chunk({"choices": [{"index": 0, "delta": {"content": content}}]})


def _run(rule: Rule, chunk: Chunk) -> list[Chunk]:
    """What the rule alone makes of an answer that is this one chunk."""
    if rule.retired:
        return [chunk]
    try:
        return rule.feed(chunk) + rule.flush("stop")
    except Failure:  # a limit
        return [chunk]


def _turn_on(rule: str, symptom: str) -> Hint:
    return Hint(rule, symptom, rule)


def _snowballs(content: str) -> bool:
    found = _SNOWBALL.match(content)
    if found is None:
        return False
    is_plain_repeat = content.startswith(found[1] * 3)  # such as "ha ha ha"
    return not is_plain_repeat and len(set(found[3])) > 4


def _closes_unopened_block(content: str) -> bool:
    thought, closer, _ = content.partition("</think>")
    if not closer or not thought.strip() or "<think>" in thought:
        return False
    if _MENTION.match(content, len(thought) - 1):
        return False
    quoting = Quoting()
    quoting.feed(thought)
    return not quoting.is_in_code
