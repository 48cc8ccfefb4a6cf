"""Before and after, side by side, for `demo` and `replay`. A model's text is never read as markup or control codes."""

import io
import itertools
import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import End, Failure
from proxy.core.text import jsonio
from proxy.core.text.printable import printable
from proxy.recording import parts
from proxy.recording.transcript import Transcript

BOUNDARY = "│"
EMPTY = "∅"
LEGEND = f"{BOUNDARY} separates deltas, and {EMPTY} is an empty one."

_MAX_DELTAS = 120  # of one kind in a row; the middle of a longer run is left out
_MAX_DELTA_LENGTH = 600
_MAX_RUNS = 40
_TIMELINE_CELLS = 48
_STYLES = {"reasoning": "italic", "call": "cyan"}


def console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="replace")  # a terminal may not have the model's alphabet
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def side_by_side(before: Transcript, after: Transcript, titles: Sequence[str]) -> Table:
    table = Table(
        box=box.SIMPLE_HEAD, expand=True, show_edge=False, pad_edge=False, padding=(0, 2, 0, 0)
    )
    for title in titles:
        table.add_column(Text(printable(title)), ratio=1)
    table.add_row(_deltas(before), _deltas(after))
    return table


def timeline(rows: Sequence[tuple[str, Transcript]]) -> Table:
    """When payload passed, on one scale."""
    span = (
        max((moment for _, transcript in rows for moment, _ in transcript.events), default=0) or 1
    )
    table = Table.grid(padding=(0, 2))
    for label, transcript in rows:
        moments = [moment for moment, chunk in transcript.events if chunk.has_payload]
        busy = {round(moment / span * (_TIMELINE_CELLS - 1)) for moment in moments}
        bar = "".join("█" if cell in busy else "·" for cell in range(_TIMELINE_CELLS))
        table.add_row(
            Text(label, "dim"),
            bar,
            f"{moments[0]:.2f} to {moments[-1]:.2f} s" if moments else "no text",
        )
    return table


def shortened(text: str, limit: int = _MAX_DELTA_LENGTH) -> str:
    return printable(parts.shortened(text, limit))


def essence(chunk: Chunk, with_envelope: bool = False) -> str:
    """A chunk in short: its delta, and whatever else is its own."""
    if with_envelope:
        return jsonio.write_text(chunk.body)
    rest = {
        key: value
        for key, value in (chunk.choice_extras | chunk.extras).items()
        if value is not None
    }
    words = [jsonio.write_text(chunk.delta) if chunk.choice else "choices=[]"]
    words += [f"choice={chunk.index}"] if chunk.index > 0 else []
    words += [f"finish={jsonio.write_text(chunk.finish)}"] if chunk.finish is not None else []
    return " ".join(words + [f"{key}={jsonio.write_text(value)}" for key, value in rest.items()])


def _deltas(transcript: Transcript) -> RenderableType:
    table = Table.grid(padding=(0, 1))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    by_choice = (
        sorted(transcript.chunks, key=lambda chunk: chunk.index)
        if _has_choices(transcript)
        else transcript.chunks
    )
    all_parts = [part for chunk in by_choice for part in parts.parts_of(chunk)]
    runs = [
        (kind, [part.text for part in run])
        for kind, run in itertools.groupby(all_parts, key=lambda part: part.kind)
    ]
    for kind, texts in runs[:_MAX_RUNS]:
        table.add_row(kind, _joined(texts, _STYLES.get(kind, "")))
    if len(runs) > _MAX_RUNS:
        table.add_row("", Text(f"…{len(runs) - _MAX_RUNS} more runs…", "dim"))
    if isinstance(transcript.ending, Failure):
        table.add_row("error", Text(shortened(transcript.ending.message), "red"))
    elif transcript.ending is End.CLOSED:
        table.add_row("end", Text("no [DONE]", "yellow"))
    return table


def _has_choices(transcript: Transcript) -> bool:
    return any(chunk.index > 0 for chunk in transcript.chunks)


def _joined(texts: list[str], style: str) -> Text:
    shown = [
        Text(shortened(text), style) if text else Text(EMPTY, "yellow") for text in _ends_of(texts)
    ]
    if len(texts) > _MAX_DELTAS:
        shown.insert(_MAX_DELTAS // 2, Text(f"…{len(texts) - _MAX_DELTAS} more…", "dim"))
    return Text.assemble((BOUNDARY, "magenta")).join(shown)


def _ends_of(texts: list[str]) -> list[str]:
    return (
        texts
        if len(texts) <= _MAX_DELTAS
        else texts[: _MAX_DELTAS // 2] + texts[-_MAX_DELTAS // 2 :]
    )
