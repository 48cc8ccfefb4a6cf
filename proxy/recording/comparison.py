"""An exchange as the inspector's page draws it: both sides, delta by delta, with the rule behind each change."""

import json
from collections import defaultdict
from typing import Any

from proxy.core.mends import MENDS
from proxy.core.model.chunk import Chunk
from proxy.core.rules import RULES
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json, as_list, as_text
from proxy.recording.exchange import NOT_RECORDED, Exchange
from proxy.recording.parts import parts_of, shortened
from proxy.recording.replay import Outcome, replay

_MAX_STRING = 2000  # in a request; its recording has the rest
_MAX_REQUEST_CHARS = 200_000
_MAX_DELTA_CHARS = 100_000


def compare(exchange: Exchange) -> Json:
    outcome = replay(exchange)
    edited, tidied = _marks(outcome)

    def deltas(events: list[tuple[float, Chunk]]) -> list[Any]:
        return [
            [
                round(moment, 4),
                _parts(chunk),
                sorted(edited.get(chunk, ())),
                sorted(tidied.get(chunk, ())),
                max(chunk.index, 0),
            ]
            for moment, chunk in events
        ]

    failure, asked, sent = outcome.after.failure, exchange.request.body, outcome.request.body
    changed = [key for key in asked | sent if asked.get(key, ...) != sent.get(key, ...)]
    return {
        "is_streamed": exchange.request.stream,
        "before": deltas(outcome.received),
        "after": deltas(outcome.after.events),
        "rules": {
            name: RULES[name].summary() if name in RULES else "Mends how events are framed."
            for name in outcome.repairs
        },
        "mends": {name: MENDS[name].summary() for name in outcome.mends},
        "refusals": [each.message for reply in exchange.replies[:-1] if (each := reply.failure)],
        "error": failure.message if failure and failure.code != NOT_RECORDED else "",
        "reasoning": outcome.after.reasoning[:_MAX_DELTA_CHARS],
        "calls": [
            {key: as_text(call.get(key))[:_MAX_DELTA_CHARS] for key in ("name", "arguments")}
            for call in outcome.after.calls
        ],
        "request": _shown(asked),
        "bridged": exchange.bridged and _shown(exchange.bridged.body),
        "mended": changed
        and [
            _shown(_difference(one, other, changed))
            for one, other in ((asked, sent), (sent, asked))
        ],
    }


def _marks(outcome: Outcome) -> tuple[dict[Chunk, set[str]], dict[Chunk, set[str]]]:
    """For each chunk: the rules that changed what it says or where it is cut, and those that changed only the rest."""
    edited, tidied = defaultdict[Chunk, set[str]](set), defaultdict[Chunk, set[str]](set)
    for change in outcome.changes:
        before, after = (
            [parts for chunk in side if (parts := _parts(chunk))]
            for side in (change.taken, change.made)
        )
        for marks in (edited, tidied):
            own = {change.rule} if (marks is edited) == (before != after) else set()
            inherited = own.union(*(marks.get(chunk, ()) for chunk in change.taken))
            marks.update(dict.fromkeys(change.made, inherited))
            for chunk in outcome.origins(change.taken) if own else ():
                marks[chunk] = marks[chunk] | own
    return edited, tidied


def _parts(chunk: Chunk) -> list[tuple[str, str]]:
    return [
        (part.kind.value, shortened(part.text, _MAX_DELTA_CHARS))
        for part in parts_of(chunk)
        if part.text
    ]


def _difference(body: Json, other: Json, keys: list[str]) -> Json:
    """Of a list, only the items that the other side lacks."""
    members = {key: body[key] for key in keys if key in body}
    for key, value in members.items():
        if isinstance(value, list) and value:
            others = set(map(jsonio.write, as_list(other.get(key))))
            members[key] = [item for item in value if jsonio.write(item) not in others] or value
    return members


def _shown(body: Json) -> str:
    def short(value: Any) -> Any:
        if isinstance(value, dict):
            return dict(zip(value, map(short, value.values()), strict=True))
        if isinstance(value, list):
            return list(map(short, value))
        return shortened(value, _MAX_STRING) if isinstance(value, str) else value

    return shortened(json.dumps(short(body), ensure_ascii=False, indent=2), _MAX_REQUEST_CHARS)
