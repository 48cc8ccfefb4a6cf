"""Prints docs/rules.md. Each example on it is run through the real rules."""

import inspect
import re
from pathlib import Path
from string import Template
from typing import get_args

import msgspec

from proxy.commands.display import essence
from proxy.config.writing import toml_value
from proxy.core.mends import MENDS
from proxy.core.model.request import ChatRequest
from proxy.core.rules import RULES
from proxy.core.rules.base import Rule, RuleExample
from proxy.core.rules.formats import FORMATS, ORDINARY_OPENERS
from proxy.core.rules.selection import ON
from proxy.core.servers.policy import Policy
from proxy.core.servers.profiles import PROFILES
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json
from proxy.recording.exchange import Capture, Exchange
from proxy.recording.replay import replay
from proxy.recording.transcript import Transcript

_ENVELOPE = {"id": "a1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
_IF_ASKED_AGAIN = Capture(200, reads=[(0, b'{"message": {"content": "Noon."}, "done": true}\n')])


def page() -> str:
    by_default = sorted(RULES.values(), key=lambda rule: not rule.default)
    return Template(Path(__file__).with_suffix(".md").read_text(encoding="utf-8")).substitute(
        symptoms="\n".join(_row(rule.paragraph("Symptom:"), _setting(rule)) for rule in by_default),
        refusals="\n".join(
            _row(
                f"An error: {mend.paragraph('Refusal:')}",
                f"Nothing: [`{name}`](mends.md#{name}) mends the request",
            )
            for name, mend in MENDS.items()
        ),
        profiles="\n".join(
            _row(f"`{name}`", profile.summary) for name, profile in PROFILES.items()
        ),
        formats="\n".join(map(_format_row, FORMATS)),
        rules="\n\n".join(map(_section, RULES.values())),
    )


def _setting(rule: type[Rule]) -> str:
    link = f"[`{rule.name}`](#{rule.name})"
    return (
        f"Nothing: {link} is on" if rule.default else f"[`rules.{rule.name} = true`](#{rule.name})"
    )


def _format_row(name: str) -> str:
    form = FORMATS[name]
    openers = sorted(form.openers, key=len)
    openers = [
        each
        for each in openers
        if not any(each.endswith(other) for other in openers if other != each)
    ]
    shown = [f"`{opener}`" + " (at the start)" * (opener in ORDINARY_OPENERS) for opener in openers]
    return _row(f"`{name}`", form.families, ", ".join(shown))


def _section(rule: type[Rule]) -> str:
    text = re.sub(
        r"^(Symptom|Can be wrong):",
        r"**\1:**",
        inspect.cleandoc(rule.__doc__ or ""),
        flags=re.MULTILINE,
    )
    summary, *body, caveat = text.split("\n\n")
    parts = [
        f"### {rule.name}",
        f"{summary} Default: {'on' if rule.default else 'off'}.",
        *body,
        _example(rule),
    ]
    if fields := msgspec.structs.fields(rule.Options):
        rows = [
            _row(f"`{f.name}`", _default(f.default), get_args(f.type)[1].description)
            for f in fields
        ]
        parts.append(
            "\n".join([_row("Option", "Default", "Meaning"), _row("---", "---", "---"), *rows])
        )
    return "\n\n".join([*parts, caveat])


def _default(value: object) -> str:
    return "all" if value == (*FORMATS,) else f"`{toml_value(value)}`"


def _example(rule: type[Rule]) -> str:
    example, given = rule.example, jsonio.write_text(rule.example.chunks)
    with_envelope = given.startswith('[{"id"')
    request = ChatRequest({"model": "m", "stream": True, **example.request})
    exchange = Exchange(
        request, [Capture(200, reads=[(0, _stream(example, with_envelope))]), _IF_ASKED_AGAIN]
    )
    outcome = replay(exchange, Policy(rules={rule.name: ON}))
    if not outcome.repairs[rule.name] or outcome.after.failure:
        raise SystemExit(f"the example of {rule.name} does not show it at work")

    def lines(label: str, transcript: Transcript) -> list[str]:
        chunks = (
            transcript.chunks
            if '"role"' in given
            else [chunk.without("role") for chunk in transcript.chunks]
        )
        return [
            f"{'' if at else label:<9}{essence(chunk, with_envelope)}"
            for at, chunk in enumerate(chunks)
        ]

    asked = [f"request  {jsonio.write_text(example.request)}"] if example.request else []
    return "\n".join(
        [
            "```",
            *asked,
            *lines("before", exchange.as_received()),
            *lines("after", outcome.after),
            "```",
        ]
    )


def _stream(example: RuleExample, with_envelope: bool) -> bytes:
    bodies: list[Json] = []
    for chunk in example.chunks:
        delta = {"content": chunk} if isinstance(chunk, str) else chunk
        bodies.append(delta if "choices" in delta else {"choices": [{"delta": delta}]})
    if example.finish and not bodies[-1]["choices"][0].get("finish_reason"):
        bodies.append({"choices": [{"delta": {}, "finish_reason": example.finish}]})
    events = [
        b"data: %b\n\n" % jsonio.write(body if with_envelope else _ENVELOPE | body)
        for body in bodies
    ]
    return b"".join(events) + (b"data: [DONE]\n\n" if example.finish else b"")


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


if __name__ == "__main__":
    print(page(), end="")
