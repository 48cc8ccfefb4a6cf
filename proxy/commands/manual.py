"""The page of one rule or mend, in Markdown. Its example is run through the real thing."""

import inspect
import re
from typing import get_args

import msgspec

from proxy.config.writing import toml_value
from proxy.core.mends.base import Mend
from proxy.core.mends.mender import Mender
from proxy.core.mends.modes import MendMode
from proxy.core.model.failure import Failure
from proxy.core.model.request import ChatRequest
from proxy.core.rules.base import Rule, RuleExample
from proxy.core.rules.formats import FORMATS
from proxy.core.rules.selection import RuleSetting
from proxy.core.servers.policy import Policy
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json
from proxy.recording.exchange import Capture, Exchange
from proxy.recording.parts import describe_chunk
from proxy.recording.replay import replay
from proxy.recording.transcript import Transcript

_PARAGRAPH_LABEL = re.compile(r"^(Symptom|Can be wrong|Refusal|Gives up):", re.MULTILINE)
_ENVELOPE = {"id": "a1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
_IF_ASKED_AGAIN = Capture(200, reads=[(0, b'{"message": {"content": "Noon."}, "done": true}\n')])


def rule_page(rule: type[Rule]) -> str:
    docstring = inspect.cleandoc(rule.__doc__ or "")
    summary, *body, caveat = _PARAGRAPH_LABEL.sub(r"**\1:**", docstring).split("\n\n")
    default = "on" if rule.default else "off"
    blocks = [f"### {rule.name}", f"{summary} Default: {default}.", *body, _rule_example(rule)]
    if msgspec.structs.fields(rule.Options):
        blocks.append(_options_table(rule))
    blocks.append(caveat)
    return "\n\n".join(blocks)


def mend_page(mend: Mend) -> str:
    docstring = inspect.cleandoc(mend.__doc__ or "")
    *body, caveat = _PARAGRAPH_LABEL.sub(r"**\1:**", docstring).split("\n\n")
    return "\n\n".join([f"### {mend.name}", *body, _mend_example(mend), caveat])


def table_row(*cells: str) -> str:
    escaped = [cell.replace("|", r"\|") for cell in cells]
    return "| " + " | ".join(escaped) + " |"


def _options_table(rule: type[Rule]) -> str:
    rows = [table_row("Option", "Default", "Meaning"), table_row("---", "---", "---")]
    for option in msgspec.structs.fields(rule.Options):
        meta = get_args(option.type)[1]  # of Annotated[type, msgspec.Meta(...)]
        rows.append(
            table_row(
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


def _rule_example(rule: type[Rule]) -> str:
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


def _mend_example(mend: Mend) -> str:
    mender = Mender(ChatRequest(mend.example.request), {mend.name: MendMode.ON_REFUSAL}, {})
    refusal = Failure(mend.example.refusal, None, 400)
    has_mended = mender.mend_for(refusal) if refusal.message else mender.guess()
    if not has_mended:
        raise SystemExit(f"the example of {mend.name} does not show it at work")
    before = jsonio.write_text(mend.example.request)
    after = jsonio.write_text(mender.request.body)
    return f"```\nbefore   {before}\nafter    {after}\n```"
