"""What earlier requests have shown of each upstream and model. Each fact expires by itself.

Of too many models, the least recently written is forgotten first.
"""

import threading
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from proxy.core.model.learnt import Learnt

KEEP_SECONDS = 3600  # a server may be upgraded, or load another model under the same name
MAX_MODELS = 1024  # their names come from clients
_MAX_HINTS = 64
_MAX_LESSONS = 128  # for each model; the fields that they name come from clients
_MAX_NAME_LENGTH = 256


class _Fact(NamedTuple):
    value: Any
    until: float


class _Lesson(NamedTuple):
    """A mend, or one of its details. Each expires by itself, so that a sound one does not keep an odd one alive."""

    mend: str
    details: tuple[str, ...]


@dataclass
class _Notes:
    """All that is noted of one model."""

    facts: dict[str, _Fact] = field(default_factory=dict)  # by their names in `Learnt`
    lessons: dict[_Lesson, float] = field(default_factory=dict)  # with their ends; the oldest first
    hints: set[str] = field(default_factory=set)  # that the log has given


class Memory:
    def __init__(self) -> None:
        self._notes: OrderedDict[tuple[str, str], _Notes] = OrderedDict()
        self._lock = threading.Lock()  # a session with much to do runs in a thread

    def recall(self, upstream: str, model: str, now: float) -> Learnt:
        with self._lock:
            notes = self._notes.get(_key(upstream, model))
            if notes is None:
                return Learnt()
            mends: dict[str, tuple[str, ...]] = {}
            for lesson, until in notes.lessons.items():
                if now < until:
                    mends[lesson.mend] = mends.get(lesson.mend, ()) + lesson.details
            facts = {name: fact.value for name, fact in notes.facts.items() if now < fact.until}
        return replace(Learnt(mends=mends), **facts)

    def note(self, upstream: str, model: str, until: float, **facts: Any) -> None:
        with self._lock:
            notes = self._notes_to_write(upstream, model)
            for name, value in facts.items():
                notes.facts[name] = _Fact(value, until)

    def note_mends(
        self, upstream: str, model: str, until: float, mends: Mapping[str, tuple[str, ...]]
    ) -> None:
        news = [_Lesson(name, ()) for name, details in mends.items() if not details]
        news += [_Lesson(name, (detail,)) for name, details in mends.items() for detail in details]
        with self._lock:
            lessons = self._notes_to_write(upstream, model).lessons
            for lesson in news:
                lessons.pop(lesson, None)
                lessons[lesson] = until
            while len(lessons) > _MAX_LESSONS:
                del lessons[next(iter(lessons))]

    def forget_mends(self, upstream: str, model: str) -> None:
        with self._lock:
            self._notes_to_write(upstream, model).lessons.clear()

    def is_news(self, upstream: str, hint: str, model: str = "") -> bool:
        """True the first time that it is asked."""
        with self._lock:
            given = self._notes_to_write(upstream, model).hints
            if hint in given or len(given) >= _MAX_HINTS:
                return False
            given.add(hint)
            return True

    def _notes_to_write(self, upstream: str, model: str) -> _Notes:
        key = _key(upstream, model)
        notes = self._notes.setdefault(key, _Notes())
        self._notes.move_to_end(key)
        if len(self._notes) > MAX_MODELS:
            self._notes.popitem(last=False)
        return notes


def _key(upstream: str, model: str) -> tuple[str, str]:
    return upstream, model[:_MAX_NAME_LENGTH]
