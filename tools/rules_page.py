"""Prints docs/rules.md. Each example on it is run through the real rules."""

import inspect
import re
from pathlib import Path
from string import Template
from typing import get_args

import msgspec

from proxy.commands.display import describe_chunk
from proxy.config.writing import toml_value
from proxy.core.mends import MENDS
from proxy.core.mends.base import Mend
from proxy.core.model.request import ChatRequest
from proxy.core.rules import RULES
from proxy.core.rules.base import Rule, RuleExample
from proxy.core.rules.formats import FAMILY_SHAPES, FORMATS, NAMED_FORMATS, ORDINARY_OPENERS
from proxy.core.rules.selection import RuleSetting
from proxy.core.servers.policy import Policy
from proxy.core.servers.profiles import PROFILES
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json
from proxy.recording.exchange import Capture, Exchange
from proxy.recording.replay import replay
from proxy.recording.transcript import Transcript

_TEMPLATE = Path(__file__).with_suffix(".md")
_PARAGRAPH_LABEL = re.compile(r"^(Symptom|Can be wrong):", re.MULTILINE)
_ENVELOPE = {"id": "a1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
_IF_ASKED_AGAIN = Capture(200, reads=[(0, b'{"message": {"content": "Noon."}, "done": true}\n')])


def page() -> str:
    defaults_first = sorted(RULES.values(), key=lambda rule: not rule.default)
    profile_rows = [_row(f"`{name}`", profile.summary) for name, profile in PROFILES.items()]
    template = Template(_TEMPLATE.read_text(encoding="utf-8"))
    return template.substitute(
        symptoms="\n".join(map(_symptom_row, defaults_first)),
        refusals="\n".join(map(_refusal_row, MENDS.values())),
        profiles="\n".join(profile_rows),
        formats="\n".join(map(_format_row, FORMATS)),
        families="\n".join(map(_format_row, FAMILY_SHAPES)),
        rules="\n\n".join(map(_section, RULES.values())),
    )


def _symptom_row(rule: type[Rule]) -> str:
    if rule.default:
        setting = f"Nothing: [`{rule.name}`](#{rule.name}) is on"
    elif rule.example.options:
        setting = f"[`rules.{rule.name}`](#{rule.name}), with your own texts"
    else:
        setting = f"[`rules.{rule.name} = true`](#{rule.name})"
    return _row(rule.paragraph("Symptom:"), setting)


def _refusal_row(mend: Mend) -> str:
    symptom = f"An error: {mend.paragraph('Refusal:')}"
    setting = f"Nothing: [`{mend.name}`](mends.md#{mend.name}) mends the request"
    return _row(symptom, setting)


def _format_row(name: str) -> str:
    call_format = NAMED_FORMATS[name]
    openers = sorted(call_format.openers, key=len)
    shown = []
    for opener in openers:
        ends_with_another = any(opener.endswith(other) for other in openers if other != opener)
        if ends_with_another:
            continue
        if opener in ORDINARY_OPENERS:
            shown.append(f"`{opener}` (at the start)")
        else:
            shown.append(f"`{opener}`")
    return _row(f"`{name}`", call_format.families, ", ".join(shown))


def _section(rule: type[Rule]) -> str:
    docstring = inspect.cleandoc(rule.__doc__ or "")
    summary, *body, caveat = _PARAGRAPH_LABEL.sub(r"**\1:**", docstring).split("\n\n")
    default = "on" if rule.default else "off"
    blocks = [f"### {rule.name}", f"{summary} Default: {default}.", *body, _example(rule)]
    if msgspec.structs.fields(rule.Options):
        blocks.append(_options_table(rule))
    blocks.append(caveat)
    return "\n\n".join(blocks)


def _options_table(rule: type[Rule]) -> str:
    rows = [_row("Option", "Default", "Meaning"), _row("---", "---", "---")]
    for option in msgspec.structs.fields(rule.Options):
        meta = get_args(option.type)[1]  # of Annotated[type, msgspec.Meta(...)]
        rows.append(
            _row(
                f"`{option.name}`",
                _option_default(getattr(rule.Options(), option.name)),
                meta.description,
            )
        )
    return "\n".join(rows)


def _option_default(value: object) -> str:
    if value == tuple(FORMATS):
        return "all"
    return f"`{toml_value(value)}`"


def _example(rule: type[Rule]) -> str:
    example = rule.example
    request = ChatRequest({"model": "m", "stream": True, **example.request})
    reply = Capture(200, reads=[(0, _stream(example))])
    exchange = Exchange(request, [reply, _IF_ASKED_AGAIN])
    outcome = replay(exchange, Policy(rules={rule.name: RuleSetting(options=example.options)}))
    if not outcome.repairs[rule.name] or outcome.after.failure:
        raise SystemExit(f"the example of {rule.name} does not show it at work")

    lines = ["```"]
    if example.options:
        lines.append(f"options  {toml_value(example.options)}")
    if example.request:
        lines.append(f"request  {jsonio.write_text(example.request)}")
    lines.extend(_chunk_lines("before", exchange.as_received(), example))
    lines.extend(_chunk_lines("after", outcome.after, example))
    lines.append("```")
    return "\n".join(lines)


def _chunk_lines(label: str, transcript: Transcript, example: RuleExample) -> list[str]:
    """The role and the envelope are shown only if the example itself has them."""
    chunks = transcript.chunks
    if not _has_role(example):
        chunks = [chunk.without("role") for chunk in chunks]
    lines = []
    for number, chunk in enumerate(chunks):
        margin = label if number == 0 else ""
        lines.append(f"{margin:<9}{describe_chunk(chunk, _has_envelope(example))}")
    return lines


def _has_role(example: RuleExample) -> bool:
    return '"role"' in jsonio.write_text(example.chunks)


def _has_envelope(example: RuleExample) -> bool:
    return jsonio.write_text(example.chunks).startswith('[{"id"')


def _stream(example: RuleExample) -> bytes:
    bodies = [_chunk_body(chunk) for chunk in example.chunks]
    if example.finish and not bodies[-1]["choices"][0].get("finish_reason"):
        bodies.append({"choices": [{"delta": {}, "finish_reason": example.finish}]})
    if not _has_envelope(example):
        bodies = [_ENVELOPE | body for body in bodies]
    events = [b"data: %b\n\n" % jsonio.write(body) for body in bodies]
    if example.finish:
        events.append(b"data: [DONE]\n\n")
    return b"".join(events)


def _chunk_body(chunk: str | Json) -> Json:
    if isinstance(chunk, str):
        return {"choices": [{"delta": {"content": chunk}}]}
    if "choices" in chunk:
        return chunk
    return {"choices": [{"delta": chunk}]}


def _row(*cells: str) -> str:
    escaped = [cell.replace("|", r"\|") for cell in cells]
    return "| " + " | ".join(escaped) + " |"


if __name__ == "__main__":
    print(page(), end="")
