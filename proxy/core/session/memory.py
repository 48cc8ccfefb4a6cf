"""What earlier requests have shown of each upstream and model. Each fact expires by itself.

Of too many models, the least recently written is forgotten first.
"""

import threading
from collections import OrderedDict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from proxy.core.model.learnt import Learnt
from proxy.core.model.server_kind import ServerKind

KEEP_SECONDS = 3600  # a server may be upgraded, or load another model under the same name
MAX_MODELS = 1024  # their names come from clients
_MAX_ADVICE = 64  # for each model
_MAX_MENDS = 128  # for each model, counting each detail; the fields that they name are clients'
_MAX_NAME_LENGTH = 256


class _Fact(NamedTuple):
    """A value, and when it expires."""

    value: Any
    until: float


class _KnownMend(NamedTuple):
    """A mend, or one detail of it. Each expires alone, so a sound one keeps no odd one alive."""

    name: str
    details: tuple[str, ...]


@dataclass
class _ModelNotes:
    facts: dict[str, _Fact] = field(default_factory=dict)  # by their names in `Learnt`
    mends_until: dict[_KnownMend, float] = field(default_factory=dict)  # the oldest first
    bridged_until: dict[str, float] = field(default_factory=dict)  # by client API
    advice: set[str] = field(default_factory=set)  # the topics that the log has had


class Memory:
    """One for each config or transport. Threads share it."""

    def __init__(self) -> None:
        self._models: OrderedDict[tuple[str, str], _ModelNotes] = OrderedDict()
        self._servers: dict[str, _Fact] = {}
        self._lock = threading.Lock()  # a session with much to do runs in a thread

    def recall(self, upstream: str, model: str, now: float) -> Learnt:
        with self._lock:
            notes = self._notes_to_read(upstream, model)
            mends: dict[str, tuple[str, ...]] = {}
            for mend, until in notes.mends_until.items():
                if now < until:
                    mends[mend.name] = mends.get(mend.name, ()) + mend.details
            facts = {name: fact.value for name, fact in notes.facts.items() if now < fact.until}
        facts.setdefault("mends", mends)
        return Learnt(**facts)

    def note(self, upstream: str, model: str, until: float, **facts: Any) -> None:
        """The facts have the names of `Learnt`'s fields."""
        with self._lock:
            notes = self._notes_to_write(upstream, model)
            for name, value in facts.items():
                notes.facts[name] = _Fact(value, until)

    def note_mends(
        self, upstream: str, model: str, until: float, mends: Mapping[str, tuple[str, ...]]
    ) -> None:
        new = [_KnownMend(name, ()) for name, details in mends.items() if not details]
        for name, details in mends.items():
            new.extend(_KnownMend(name, (detail,)) for detail in details)
        with self._lock:
            known = self._notes_to_write(upstream, model).mends_until
            for mend in new:
                known.pop(mend, None)
                known[mend] = until
            while len(known) > _MAX_MENDS:
                oldest = next(iter(known))
                del known[oldest]

    def forget_mends(self, upstream: str, model: str, names: Collection[str]) -> None:
        with self._lock:
            known = self._notes_to_write(upstream, model).mends_until
            for mend in list(known):
                if mend.name in names:
                    del known[mend]

    def is_bridged(self, upstream: str, model: str, client_api: str, now: float) -> bool:
        with self._lock:
            until = self._notes_to_read(upstream, model).bridged_until.get(client_api)
        return until is not None and now < until

    def note_bridged(self, upstream: str, model: str, client_api: str, now: float) -> None:
        with self._lock:
            self._notes_to_write(upstream, model).bridged_until[client_api] = now + KEEP_SECONDS

    def server_of(self, upstream: str, now: float) -> ServerKind | None:
        """What the upstream's own pages have shown. None if they are yet to be looked at."""
        fact = self._servers.get(upstream)
        if fact is None or now >= fact.until:
            return None
        return ServerKind(fact.value)

    def note_server(self, upstream: str, server: ServerKind, now: float) -> None:
        self._servers[upstream] = _Fact(server, now + KEEP_SECONDS)

    def is_first_advice(self, upstream: str, topic: str, model: str = "") -> bool:
        """True the first time that it is asked."""
        with self._lock:
            given = self._notes_to_write(upstream, model).advice
            if topic in given or len(given) >= _MAX_ADVICE:
                return False
            given.add(topic)
            return True

    def _notes_to_read(self, upstream: str, model: str) -> _ModelNotes:
        return self._models.get(_key(upstream, model)) or _ModelNotes()

    def _notes_to_write(self, upstream: str, model: str) -> _ModelNotes:
        key = _key(upstream, model)
        notes = self._models.setdefault(key, _ModelNotes())
        self._models.move_to_end(key)
        if len(self._models) > MAX_MODELS:
            self._models.popitem(last=False)
        return notes


def _key(upstream: str, model: str) -> tuple[str, str]:
    return upstream, model[:_MAX_NAME_LENGTH]
