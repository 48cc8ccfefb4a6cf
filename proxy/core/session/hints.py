"""Notices, once an answer is over, that a setting would have helped. A rule that is off is tried on its text."""

import glob
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from proxy.core.model.answer import Answer
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import Ending, Failure
from proxy.core.model.stream_state import StreamState
from proxy.core.rules import RULES
from proxy.core.rules.base import Options
from proxy.core.rules.formats import FORMATS, ORDINARY_OPENERS
from proxy.core.rules.markup.quoting import Quoting
from proxy.core.rules.selection import ON, RuleSettings
from proxy.core.rules.structure.finish_reason import NO_END_MARKER
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_object
from proxy.core.text.scanner import Markers

BLANK = "blank_answer"

_ASSUME = "assume_finished"
_TRIED_ON_TEXT = {
    "think_tags": "has its reasoning in the answer, between tags",
    "special_tokens": "ends its answer with a control token",
    "stop_strings": "goes on past a stop string",
    "text_tool_calls": "has a tool call in the midst of its text, which was not run",
}
_MENTION = re.compile(r"""(["'])</think>\1| </think>(?: [a-z]|[.,;:)])""")
_SNOWBALL = re.compile(r"(.{1,30}?)(\1.{1,30}?)(\2.{1,30}?)\3", re.DOTALL)
_CALL_OPENERS = Markers(
    {each for form in FORMATS.values() for each in form.openers} - {*ORDINARY_OPENERS}
).pattern
_MAX_OPENERS = 64
_EDGE = 200
_SHORTEST_REPLAY = 16


class Hint(NamedTuple):
    name: str  # a rule's, or BLANK
    symptom: str
    rule: str = ""  # the cure, if a rule is one
    choice: bool | Json = True
    model: str = ""
    glob: str = ""  # of the `per_model` table that the model already has

    @property
    def flag(self) -> str:
        if not isinstance(self.choice, dict):
            return self.rule and f"--rule {self.rule}" + ("" if self.choice else "=false")
        return " ".join(
            f"--rule {self.rule}.{key}={str(value).lower()}" for key, value in self.choice.items()
        )

    @property
    def table(self) -> str:
        """Where `config_line` goes."""
        return (
            f"the table per_model.{jsonio.write_text(self.glob)}"
            if self.glob
            else "the upstream's table"
        )

    @property
    def config_line(self) -> str:
        options = ", ".join(
            f"{key} = {jsonio.write_text(value)}" for key, value in as_object(self.choice).items()
        )
        line = f"rules.{self.rule} = " + (
            f"{{ {options} }}" if options else jsonio.write_text(self.choice)
        )
        scope = (
            f"per_model.{jsonio.write_text(glob.escape(self.model))}."
            if self.model and not self.glob
            else ""
        )
        return self.rule and scope + line

    def __str__(self) -> str:
        cure = (
            f"; the cure is {self.flag} (for every model), or in {self.table}: {self.config_line}"
        )
        return f"model {self.model!r} {self.symptom}{cure if self.rule else ''}"


def find_hints(
    answer: Answer,
    stream: StreamState,
    on: Mapping[str, Options],
    chosen: RuleSettings,
    finish: str,
    ending: Ending,
) -> tuple[Hint, ...]:
    """`on` are the rules that ran. One that the user has `chosen`, either way, gets no hint."""
    if isinstance(ending, Failure):
        is_clean_end = ending.code == "stream_cut" and ending.message == NO_END_MARKER
        symptom = "sends no end marker; if its answers are whole all the same, that is no error"
        return (Hint(_ASSUME, symptom, _ASSUME),) if is_clean_end and _ASSUME not in chosen else ()
    content = str(answer.content)
    if not content.strip() and not answer.has_other_payload:
        return tuple(_about_blank(answer, stream, on, finish))
    hintable = {
        name for name in RULES.keys() - chosen.keys() if name not in on or name == "text_tool_calls"
    }
    if getattr(on.get("reasoning_field"), "name", "") == "content":  # the block is the proxy's own
        hintable -= {"think_tags", "stop_strings"}
    elif (
        chosen.get("think_tags", ON).enabled
        and "starts_inside" not in chosen.get("think_tags", ON).options
    ):
        hintable.add("starts_inside")
    return tuple(
        Hint(name, symptom, name, choice)
        for name, symptom, choice in _about_text(answer, content, stream, hintable)
    )


def _about_text(
    answer: Answer, content: str, stream: StreamState, hintable: set[str]
) -> Iterator[tuple[str, str, bool | Json]]:
    openers = _CALL_OPENERS.findall(content) if stream.request.tools and not answer.names else []
    texts = {  # no more than it takes, since the answer's end waits for this
        "think_tags": "" if content[:1].isalnum() else content[:_EDGE],
        "special_tokens": content[-_EDGE:] if content.rstrip().endswith(">") else "",
        "stop_strings": content if stream.request.stop_strings else "",
        "text_tool_calls": content if 0 < len(openers) <= _MAX_OPENERS else "",
    }
    for name, symptom in _TRIED_ON_TEXT.items():
        if (
            texts[name]
            and name in hintable
            and _changes(name, stream, _chunk({"content": texts[name]}))
        ):
            yield name, symptom, True
        elif (
            name == "think_tags"
            and "starts_inside" in hintable
            and not answer.has_reasoning
            and _closes_unopened_block(content)
        ):
            yield (
                name,
                "has its reasoning in the answer, up to a closing tag",
                {"starts_inside": True},
            )
    if "cumulative_content" in hintable and _snowballs(content):
        yield "cumulative_content", "restates all of its text in each delta", True
    is_replayed = (
        len(answer.closing_delta) >= _SHORTEST_REPLAY and content == answer.closing_delta * 2
    )
    if "final_replay" in hintable and is_replayed:
        yield "final_replay", "sends its whole answer again at the end", True
    calls = [
        {"index": position, "function": {"name": name, "arguments": arguments}}
        for position, (index, name) in enumerate(answer.names.items())
        if re.search(r'"\s*[\[{]', arguments := "".join(answer.arguments[index]))
    ]
    if (
        "argument_types" in hintable
        and calls
        and _changes("argument_types", stream, _chunk({"tool_calls": calls}))
    ):
        yield "argument_types", "sends an array or object in a call's arguments as a string", True


def _about_blank(
    answer: Answer, stream: StreamState, on: Mapping[str, Options], finish: str
) -> Iterator[Hint]:
    tokens = (stream.usage or {}).get("completion_tokens")
    if finish == "content_filter" or not (
        answer.has_reasoning or (isinstance(tokens, int) and tokens > 1)
    ):
        return
    if finish == "length":
        yield Hint(
            BLANK,
            "reached its token limit before any answer; raise the client's max_tokens, or the context",
        )
    elif not answer.has_reasoning:
        yield Hint(
            BLANK, "generated tokens, yet its answer is blank; ssefix doctor may find out why"
        )
    elif getattr(on.get("think_tags"), "starts_inside", False):
        yield Hint(
            BLANK,
            "has a blank answer, since it never closed the block of starts_inside",
            "think_tags",
            False,
        )
    else:
        yield Hint(
            BLANK,
            "has a blank answer, and all of its text is reasoning",
            "reasoning_field",
            {"name": "content"},
        )


def _snowballs(content: str) -> bool:
    found = _SNOWBALL.match(content)
    return bool(found and not content.startswith(found[1] * 3) and len(set(found[3])) > 4)


def _closes_unopened_block(content: str) -> bool:
    thought, closer, _ = content.partition("</think>")
    if (
        not (closer and thought.strip())
        or "<think>" in thought
        or _MENTION.match(content, len(thought) - 1)
    ):
        return False
    (quoting := Quoting()).feed(thought)
    return not quoting.is_in_code


def _changes(name: str, stream: StreamState, chunk: Chunk) -> bool:
    rule = RULES[name](replace(stream), RULES[name].Options())
    try:
        return not rule.retired and [*rule.feed(chunk), *rule.flush("stop")] != [chunk]
    except Failure:  # a limit
        return False


def _chunk(delta: Json) -> Chunk:
    return Chunk({"choices": [{"index": 0, "delta": delta}]})
