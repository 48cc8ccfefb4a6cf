"""Draws replies in the terminal. A model's text is never read as markup or as control codes."""

import io
import itertools
import sys
from collections.abc import Mapping, Sequence

from rich import box
from rich.console import Console
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import End
from proxy.core.text.printable import printable
from proxy.recording import parts
from proxy.recording.parts import ChunkPart, PartKind
from proxy.recording.transcript import Transcript

BOUNDARY = "│"
EMPTY = "∅"
LEGEND = f"{BOUNDARY} separates deltas, and {EMPTY} is an empty one."

_MAX_RUNS = 40  # a run is the deltas of one kind in a row
_MAX_DELTAS_IN_RUN = 120  # the middle of a longer run is left out
_MAX_DELTA_CHARS = 600
_TIMELINE_CELLS = 48
_STYLES = {PartKind.REASONING: "italic", PartKind.CALL: "cyan"}


def console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="replace")  # a terminal may not have the model's alphabet
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def print_heading(console: Console, title: str) -> None:
    console.print("", Rule(Text(title, "bold"), align="left"))


def side_by_side(before: Transcript, after: Transcript, titles: Sequence[str]) -> Table:
    table = Table(
        box=box.SIMPLE_HEAD, expand=True, show_edge=False, pad_edge=False, padding=(0, 2, 0, 0)
    )
    for title in titles:
        table.add_column(Text(printable(title)), ratio=1)
    table.add_row(_side(before), _side(after))
    return table


def timeline(transcripts: Mapping[str, Transcript]) -> Table:
    """A labelled row for each, which shows when its payload passed. All have one scale."""
    duration = 0.0
    for transcript in transcripts.values():
        for moment, _ in transcript.events:
            duration = max(duration, moment)
    if duration == 0:
        duration = 1

    table = Table.grid(padding=(0, 2))
    for label, transcript in transcripts.items():
        moments = [moment for moment, chunk in transcript.events if chunk.has_payload]
        table.add_row(Text(label, "dim"), _bar(moments, duration), _time_range(moments))
    return table


def shortened(text: str, limit: int = _MAX_DELTA_CHARS) -> str:
    """Also escapes control codes."""
    return printable(parts.shortened(text, limit))


def printable_lines(text: str) -> str:
    """Escapes every control code but the line break."""
    return "\n".join(printable(line) for line in text.split("\n"))


def _bar(moments: list[float], duration: float) -> str:
    busy = {round(moment / duration * (_TIMELINE_CELLS - 1)) for moment in moments}
    return "".join("█" if cell in busy else "·" for cell in range(_TIMELINE_CELLS))


def _time_range(moments: list[float]) -> str:
    if not moments:
        return "no text"
    return f"{moments[0]:.2f} to {moments[-1]:.2f} s"


def _side(transcript: Transcript) -> Table:
    table = Table.grid(padding=(0, 1))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    runs = _runs(transcript.chunks)
    for run in runs[:_MAX_RUNS]:
        table.add_row(run[0].kind.value, _run_text(run))
    if len(runs) > _MAX_RUNS:
        table.add_row("", Text(f"…{len(runs) - _MAX_RUNS} more runs…", "dim"))
    if transcript.failure:
        table.add_row("error", Text(shortened(transcript.failure.message), "red"))
    elif transcript.ending is End.CLOSED:
        table.add_row("end", Text("no [DONE]", "yellow"))
    return table


def _runs(chunks: list[Chunk]) -> list[list[ChunkPart]]:
    has_several_choices = any(chunk.index > 0 for chunk in chunks)
    if has_several_choices:
        chunks = sorted(chunks, key=lambda chunk: chunk.index)
    all_parts = []
    for chunk in chunks:
        all_parts.extend(parts.parts_of(chunk))
    return [list(run) for _, run in itertools.groupby(all_parts, key=lambda part: part.kind)]


def _run_text(run: list[ChunkPart]) -> Text:
    boundary = Text.assemble((BOUNDARY, "magenta"))
    if len(run) <= _MAX_DELTAS_IN_RUN:
        return boundary.join(map(_part_text, run))
    half = _MAX_DELTAS_IN_RUN // 2
    start = map(_part_text, run[:half])
    middle = Text(f"…{len(run) - _MAX_DELTAS_IN_RUN} more…", "dim")
    end = map(_part_text, run[-half:])
    return boundary.join([*start, middle, *end])


def _part_text(part: ChunkPart) -> Text:
    if not part.text:
        return Text(EMPTY, "yellow")
    return Text(shortened(part.text), _STYLES.get(part.kind, ""))
