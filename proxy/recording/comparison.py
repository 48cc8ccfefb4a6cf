"""An exchange as the inspector's page draws it: both sides, with the rule behind each change."""

import json
from typing import Any, TypeAlias

from proxy.core.mends import MENDS
from proxy.core.model.chunk import Chunk
from proxy.core.rules import RULES
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_text
from proxy.recording.changes import Change
from proxy.recording.exchange import NOT_RECORDED, Exchange
from proxy.recording.parts import parts_of, shortened
from proxy.recording.replay import Outcome, replay

_MAX_STRING_CHARS = 2000  # in a request; its recording has the rest
_MAX_REQUEST_CHARS = 200_000
_MAX_DELTA_CHARS = 100_000
_ABSENT = object()

_RulesByChunk: TypeAlias = dict[Chunk, set[str]]
_PageParts: TypeAlias = list[tuple[str, str]]  # each part's kind and text


def compare(exchange: Exchange) -> Json:
    outcome = replay(exchange)
    marks = _RuleMarks(outcome)
    bridged = None
    if exchange.bridged:
        bridged = _request_text(exchange.bridged.body)
    return {
        "is_streamed": exchange.request.stream,
        "before": _deltas(outcome.received, marks),
        "after": _deltas(outcome.after.events, marks),
        "rules": {name: _rule_summary(name) for name in outcome.repairs},
        "mends": {name: MENDS[name].summary() for name in outcome.mends},
        "refusals": [reply.failure.message for reply in exchange.replies[:-1] if reply.failure],
        "error": _error(outcome),
        "reasoning": outcome.after.reasoning[:_MAX_DELTA_CHARS],
        "calls": [_call(call) for call in outcome.after.calls],
        "request": _request_text(exchange.request.body),
        "bridged": bridged,
        "mended": _mended(exchange.request.body, outcome.request.body),
    }


class _RuleMarks:
    """For each chunk on either side, the rules that changed it."""

    def __init__(self, outcome: Outcome) -> None:
        self.edited: _RulesByChunk = {}  # they changed what it says, or where it is cut
        self.tidied: _RulesByChunk = {}  # they changed only the rest
        for change in outcome.changes:
            _inherit_marks(self.edited, change)
            _inherit_marks(self.tidied, change)
            marks = self.edited if _is_visible(change) else self.tidied
            for chunk in change.made + outcome.origins(change.taken):
                marks[chunk] = marks.get(chunk, set()) | {change.rule}


def _inherit_marks(marks: _RulesByChunk, change: Change) -> None:
    inherited: set[str] = set()
    for chunk in change.taken:
        inherited.update(marks.get(chunk, ()))
    for chunk in change.made:
        marks[chunk] = inherited


def _is_visible(change: Change) -> bool:
    before = [parts for parts in map(_page_parts, change.taken) if parts]
    after = [parts for parts in map(_page_parts, change.made) if parts]
    return before != after


def _deltas(events: list[tuple[float, Chunk]], marks: _RuleMarks) -> list[Any]:
    """A row for each chunk, in the form that `deltas.js` reads."""
    rows = []
    for moment, chunk in events:
        edited = sorted(marks.edited.get(chunk, ()))
        tidied = sorted(marks.tidied.get(chunk, ()))
        choice = max(chunk.index, 0)
        rows.append([round(moment, 4), _page_parts(chunk), edited, tidied, choice])
    return rows


def _page_parts(chunk: Chunk) -> _PageParts:
    """Only those with text, as the page has its own marker for a chunk with none."""
    parts = [part for part in parts_of(chunk) if part.text]
    return [(part.kind.value, shortened(part.text, _MAX_DELTA_CHARS)) for part in parts]


def _rule_summary(name: str) -> str:
    if name in RULES:
        return RULES[name].summary()
    return "Mends how events are framed."


def _error(outcome: Outcome) -> str:
    failure = outcome.after.failure
    if failure is None or failure.code == NOT_RECORDED:
        return ""
    return failure.message


def _call(function: Json) -> Json:
    return {key: as_text(function.get(key))[:_MAX_DELTA_CHARS] for key in ("name", "arguments")}


def _mended(asked: Json, sent: Json) -> list[str]:
    """What differs in the request, before and after the mends. It is empty if nothing does."""
    changed = [key for key in asked | sent if asked.get(key, _ABSENT) != sent.get(key, _ABSENT)]
    if not changed:
        return []
    before = _difference(asked, sent, changed)
    after = _difference(sent, asked, changed)
    return [_request_text(before), _request_text(after)]


def _difference(body: Json, other: Json, keys: list[str]) -> Json:
    """The members with these keys. Of a list, only the items that `other` lacks, if any."""
    members = {key: body[key] for key in keys if key in body}
    for key, value in members.items():
        if not isinstance(value, list) or not value:
            continue
        other_items = {jsonio.write(item) for item in as_list(other.get(key))}
        own_items = [item for item in value if jsonio.write(item) not in other_items]
        if own_items:
            members[key] = own_items
    return members


def _request_text(body: Json) -> str:
    text = json.dumps(_with_short_strings(body), ensure_ascii=False, indent=2)
    return shortened(text, _MAX_REQUEST_CHARS)


def _with_short_strings(value: Any) -> Any:
    # `map` takes no stack frame, as a comprehension would, and requests can be deeply nested.
    if isinstance(value, dict):
        return dict(zip(value, map(_with_short_strings, value.values()), strict=True))
    if isinstance(value, list):
        return list(map(_with_short_strings, value))
    if isinstance(value, str):
        return shortened(value, _MAX_STRING_CHARS)
    return value
