"""`ssefix replay`: reads the input, picks the rules, and shows what they do."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import click
from rich.console import Console
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from proxy.commands import display
from proxy.config import checking
from proxy.config.checking import ConfigError
from proxy.config.loading import Source
from proxy.config.writing import toml_value
from proxy.core.mends import MENDS
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import Failure
from proxy.core.model.learnt import Learnt
from proxy.core.model.request import ChatRequest
from proxy.core.rules.selection import rules_from_config, rules_to_config
from proxy.core.servers.policy import Policy
from proxy.core.servers.profiles import PROFILES
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json
from proxy.core.text.printable import printable
from proxy.recording import pasted, reader
from proxy.recording.exchange import Exchange
from proxy.recording.replay import Change, Outcome, replay, rules_that_would_fire

_MAX_INPUT_BYTES = 2**29
_CHANGES_PER_RULE = 3
_CHUNKS_PER_CHANGE = 4
_UNSEEN_CHANGES = {
    "framing": "Events were framed or encoded in a way that clients choke on.",
    "empty_stream": "The stream was empty, so the upstream is asked again.",
    "assume_finished": "The clean end of the body counts as the answer's end.",
}


def run_replay(
    file: str,
    profile: str | None,
    config: Path | None,
    upstream: str | None,
    request: Path | None,
    rules: Json,
    as_json: bool,
    raw: bool,
) -> None:
    if as_json and raw:
        raise ConfigError("--json and --raw exclude each other")
    exchange = _read_exchange(file, _read_request(request) if request else None)
    policy = _policy(exchange, profile, config, upstream).with_rules(rules_from_config(rules))
    if policy != exchange.policy:
        exchange.learnt = Learnt()
    try:
        outcome = replay(exchange, policy)
    except Failure as failure:
        raise ConfigError(failure.message) from None
    if raw:
        _print_bytes(_raw(exchange, policy, outcome))
        return
    knows_tools = exchange.has_times or request
    trial = (
        exchange if knows_tools else replace(exchange, request=pasted.with_likely_tools(exchange))
    )
    found = rules_that_would_fire(trial, policy, outcome if knows_tools else replay(trial, policy))
    would_fire = rules_to_config(found)
    if as_json:
        _print_bytes(jsonio.write(_report(exchange, outcome, would_fire)) + b"\n")
    else:
        _show(display.console(), exchange, outcome, would_fire)


def _read_text(file: str) -> str:
    try:
        if file == "-" and sys.stdin.isatty():
            print("Paste the stream, then press Ctrl-D.", file=sys.stderr)
        with click.open_file(file, "rb") as opened:
            data: bytes = opened.read(_MAX_INPUT_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read it: {error.strerror}") from None
    if len(data) > _MAX_INPUT_BYTES:
        raise ConfigError(f"it is larger than {_MAX_INPUT_BYTES >> 20} MiB")
    return data.decode(json.detect_encoding(data), "replace")


def _read_exchange(file: str, request: ChatRequest | None) -> Exchange:
    try:
        text = _read_text(file)
        if reader.is_recording(text):
            return reader.read_recording(text)
        if '"delta"' in text.partition("data: [DONE]")[2]:
            print(
                "ssefix: there is more after the first [DONE]; only the first stream is read",
                file=sys.stderr,
            )
        return pasted.read_pasted(text, request)
    except ConfigError as error:
        raise ConfigError(f"{'standard input' if file == '-' else file}: {error}") from None


def _read_request(file: Path) -> ChatRequest:
    try:
        if (body := jsonio.read_object(_read_text(str(file)))) is None:
            raise ConfigError("it is not a JSON object")
    except ConfigError as error:
        raise ConfigError(f"{file}: {error}") from None
    return ChatRequest(body)


def _policy(
    exchange: Exchange, profile: str | None, config: Path | None, name: str | None
) -> Policy:
    if profile is not None and profile not in PROFILES:
        raise checking.unknown("--profile", "profile", profile, PROFILES)
    if config is None:
        if name:
            raise ConfigError("--upstream names an upstream of a config, so it needs --config")
        return Policy(profile) if profile else exchange.policy
    loaded = Source(config, profile=profile).load()
    if name is None and len(loaded.upstreams) > 1:
        raise ConfigError(
            f"{config} has several upstreams; choose with --upstream from {', '.join(loaded.upstreams)}"
        )
    if name is not None and name not in loaded.upstreams:
        raise checking.unknown("--upstream", "upstream", name, loaded.upstreams)
    exchange.limits = loaded.limits
    return (
        (loaded.upstreams[name] if name else loaded.first).for_model(exchange.request.model).policy
    )


def _print_bytes(data: bytes) -> None:
    if sys.stdout.isatty():
        data = "\n".join(map(printable, data.decode(errors="replace").split("\n"))).encode()
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def _raw(exchange: Exchange, policy: Policy, outcome: Outcome) -> bytes:
    if exchange.bridged:
        return outcome.body
    if policy.repairs_nothing and exchange.replies[0].is_answer:
        return exchange.replies[0].body
    if exchange.request.stream and outcome.output:
        return outcome.stream_bytes
    return (
        jsonio.write(
            outcome.after.failure.body() if outcome.after.failure else outcome.after.completion
        )
        + b"\n"
    )


def _report(exchange: Exchange, outcome: Outcome, would_fire: dict[str, bool | Json]) -> Json:
    def timed(events: list[tuple[float, Chunk]]) -> list[Json]:
        return [
            {"t": round(moment, 4) if exchange.has_times else None, "chunk": chunk.body}
            for moment, chunk in events
        ]

    after = outcome.after
    return {
        "profile": outcome.profile,
        "repairs": dict(outcome.repairs),
        "mends": outcome.mends,
        "would_fire": would_fire,
        "message": after.message,
        "finish_reason": after.choice.get("finish_reason"),
        "usage": after.completion.get("usage"),
        "error": after.failure and after.failure.body()["error"],
        "changes": [
            {
                "rule": change.rule,
                "before": [c.body for c in change.taken],
                "after": [c.body for c in change.made],
            }
            for change in outcome.changes
        ],
        "before": [
            event
            for number in range(len(exchange.replies))
            for event in timed(exchange.as_received(number).events)
        ],
        "after": timed(after.events),
    }


def _show(
    console: Console, exchange: Exchange, outcome: Outcome, would_fire: dict[str, bool | Json]
) -> None:
    def section(title: str) -> None:
        console.print("", Rule(Text(title, "bold"), align="left"))

    before, after = exchange.as_received(exchange.first_answer), outcome.after
    console.print(display.LEGEND, style="dim")
    section("Stream")
    console.print(
        display.side_by_side(
            before, after, ("From the upstream", f"To the client (profile {outcome.profile})")
        )
    )
    if exchange.has_times:
        answer = exchange.as_received(-1)
        section("Timeline")
        console.print(display.timeline([("arrived", answer), ("sent", after)]))
    if outcome.mends:
        section("Mends of the request")
        for name in outcome.mends:
            console.print(
                Text.assemble((name, "green"), "  ", MENDS[name].summary().replace("`", ""))
            )
    section("Changes")
    console.print(_changes(outcome) if outcome.repairs else "None: every chunk passes as it came.")
    section("Message")
    console.print(_message(outcome))
    if would_fire:
        section("Rules that are off, and would have fired")
        for name, choice in would_fire.items():
            console.print(f"rules.{name} = {toml_value(choice)}")


def _changes(outcome: Outcome) -> Table:
    table = Table(box=None, pad_edge=False, expand=True)
    table.add_column("Rule", style="green", no_wrap=True)
    for title in ("Before", "After"):
        table.add_column(title, ratio=1, overflow="fold")
    for rule in outcome.repairs:
        changes = [change for change in outcome.changes if change.rule == rule]
        for change in changes[:_CHANGES_PER_RULE]:
            table.add_row(
                rule,
                _chunks(change, change.taken, "(nothing)"),
                _chunks(change, change.made, "(dropped)"),
            )
        if len(changes) > _CHANGES_PER_RULE:
            table.add_row(rule, Text(f"…and {len(changes) - _CHANGES_PER_RULE} more", "dim"))
        if not changes:
            table.add_row(rule, _UNSEEN_CHANGES.get(rule, ""))
    return table


def _chunks(change: Change, chunks: list[Chunk], if_none: str) -> Text:
    lines = [
        display.shortened(display.essence(chunk, change.rule == "envelope"), 240)
        for chunk in chunks[:_CHUNKS_PER_CHANGE]
    ]
    lines += (
        [f"…and {len(chunks) - _CHUNKS_PER_CHANGE} more"]
        if len(chunks) > _CHUNKS_PER_CHANGE
        else []
    )
    return Text("\n".join(lines)) if lines else Text(if_none, "dim")


def _message(outcome: Outcome) -> Table:
    after = outcome.after
    usage = after.completion.get("usage")
    rows = [("reasoning", after.reasoning), ("content", after.content)]
    rows += [("call", f"{call.get('name')} {call.get('arguments')}") for call in after.calls]
    rows += [
        ("finish", after.choice.get("finish_reason") or ""),
        ("usage", jsonio.write_text(usage) if usage else ""),
    ]
    rows += [("error", after.failure.message if after.failure else "")]
    table = Table.grid(padding=(0, 1))
    table.add_column(style="dim")
    table.add_column(overflow="fold")
    for label, text in rows:
        if text:
            table.add_row(label, Text("\n".join(map(printable, str(text).split("\n")))))
    return table
