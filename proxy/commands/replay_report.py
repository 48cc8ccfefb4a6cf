"""The report of `ssefix replay`, for the terminal or as JSON."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from proxy.commands import display
from proxy.config.writing import toml_value
from proxy.core.mends import MENDS
from proxy.core.model.chunk import Chunk
from proxy.core.rules.selection import RuleSettings, rules_to_config
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json
from proxy.recording.changes import Change
from proxy.recording.exchange import Exchange
from proxy.recording.parts import describe_chunk
from proxy.recording.replay import Outcome
from proxy.recording.transcript import Transcript

_CHANGES_PER_RULE = 3
_CHUNKS_PER_CHANGE = 4
_MAX_CHUNK_CHARS = 240
_REPAIRS_WITHOUT_CHUNKS = {
    "framing": "Events were framed or encoded in a way that clients choke on.",
    "empty_stream": "The stream was empty, so the upstream is asked again.",
    "assume_finished": "The clean end of the body counts as the answer's end.",
}


def as_json(exchange: Exchange, outcome: Outcome, would_fire: RuleSettings) -> Json:
    after = outcome.after
    error = None
    if after.failure:
        error = after.failure.body()["error"]
    received = []
    for position in range(len(exchange.replies)):
        received.extend(_events_as_json(exchange.as_received(position), exchange.has_times))
    return {
        "profile": outcome.profile,
        "repairs": dict(outcome.repairs),
        "tidied": sorted(outcome.tidy_rules),
        "mends": list(outcome.mends),
        "mends_from": dict(outcome.mends),
        "would_fire": rules_to_config(would_fire),
        "message": after.message,
        "finish_reason": after.finish_reason,
        "usage": after.usage,
        "error": error,
        "changes": [_change_as_json(change) for change in outcome.changes],
        "before": received,
        "after": _events_as_json(after, exchange.has_times),
    }


def show(console: Console, exchange: Exchange, outcome: Outcome, would_fire: RuleSettings) -> None:
    console.print(display.LEGEND, style="dim")
    display.print_heading(console, "Stream")
    before = exchange.as_received(exchange.first_answer)
    titles = ("From the upstream", f"To the client (profile {outcome.profile})")
    console.print(display.side_by_side(before, outcome.after, titles))

    if exchange.has_times:
        last_reply = exchange.as_received(-1)
        display.print_heading(console, "Timeline")
        console.print(display.timeline({"arrived": last_reply, "sent": outcome.after}))

    if outcome.mends:
        display.print_heading(console, "Mends of the request")
        for name, source in outcome.mends.items():
            summary = MENDS[name].summary().replace("`", "")
            console.print(Text.assemble((name, "green"), (f" ({source})  ", "dim"), summary))

    display.print_heading(console, "Changes")
    if outcome.repairs:
        console.print(_changes_table(outcome))
        if outcome.tidy_rules:
            names = ", ".join(sorted(outcome.tidy_rules))
            console.print(f"These only tidied, and changed nothing that a client reads: {names}")
    else:
        console.print("None: every chunk passes as it came.")

    display.print_heading(console, "Message")
    console.print(_message_table(outcome.after))

    if would_fire:
        display.print_heading(console, "Rules that are off, and would have fired")
        for name, setting in would_fire.items():
            console.print(f"rules.{name} = {toml_value(setting.to_config())}")


def _events_as_json(transcript: Transcript, has_times: bool) -> list[Json]:
    events = []
    for moment, chunk in transcript.events:
        seconds = round(moment, 4) if has_times else None
        events.append({"t": seconds, "chunk": chunk.body})
    return events


def _change_as_json(change: Change) -> Json:
    return {
        "rule": change.rule,
        "before": [chunk.body for chunk in change.taken],
        "after": [chunk.body for chunk in change.made],
    }


def _changes_table(outcome: Outcome) -> Table:
    table = Table(box=None, pad_edge=False, expand=True)
    table.add_column("Rule", style="green", no_wrap=True)
    table.add_column("Before", ratio=1, overflow="fold")
    table.add_column("After", ratio=1, overflow="fold")
    for rule in outcome.repairs:
        changes = [change for change in outcome.changes if change.rule == rule]
        if not changes:
            table.add_row(rule, _REPAIRS_WITHOUT_CHUNKS.get(rule, ""))
        for change in changes[:_CHANGES_PER_RULE]:
            before = _chunks_cell(rule, change.taken, if_none="(nothing)")
            after = _chunks_cell(rule, change.made, if_none="(dropped)")
            table.add_row(rule, before, after)
        if len(changes) > _CHANGES_PER_RULE:
            table.add_row(rule, Text(f"…and {len(changes) - _CHANGES_PER_RULE} more", "dim"))
    return table


def _chunks_cell(rule: str, chunks: list[Chunk], if_none: str) -> Text:
    if not chunks:
        return Text(if_none, "dim")
    lines = []
    for chunk in chunks[:_CHUNKS_PER_CHANGE]:
        line = describe_chunk(chunk, with_envelope=rule == "envelope")
        lines.append(display.shortened(line, _MAX_CHUNK_CHARS))
    if len(chunks) > _CHUNKS_PER_CHANGE:
        lines.append(f"…and {len(chunks) - _CHUNKS_PER_CHANGE} more")
    return Text("\n".join(lines))


def _message_table(after: Transcript) -> Table:
    rows = [("reasoning", after.reasoning), ("content", after.content)]
    for call in after.calls:
        rows.append(("call", f"{call.get('name')} {call.get('arguments')}"))
    if after.finish_reason:
        rows.append(("finish", str(after.finish_reason)))
    if after.usage:
        rows.append(("usage", jsonio.write_text(after.usage)))
    if after.failure:
        rows.append(("error", after.failure.message))

    table = Table.grid(padding=(0, 1))
    table.add_column(style="dim")
    table.add_column(overflow="fold")
    for label, text in rows:
        if text:
            table.add_row(label, Text(display.printable_lines(text)))
    return table
