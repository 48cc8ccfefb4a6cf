"""What is known of each upstream and model from earlier requests. The least recently written is forgotten first."""

import threading
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from proxy.core.apis import Api


MAX_MODELS = 1024  # their names come from clients
_MAX_HINTS = 64
_MAX_NAME_LENGTH = 256


class Route(NamedTuple):
    """A way around an empty stream, which later requests take from the start."""

    profile: str | None = None
    api: "Api | None" = None
    unset_think: bool = False  # it is OVAI


@dataclass(frozen=True)
class Learnt:
    route: Route | None = None
    route_until: float = 0
    recoveries: int = 0  # from empty streams, in a row
    doubles_first_token: bool | None = None
    doubled_word: str = ""  # by the latest answer of a model that counts as healthy
    mends: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # each with its details
    mends_until: float = 0
    hints: frozenset[str] = frozenset()  # that the log has given

    def after_opening(self, repeats: bool, word: str) -> "Learnt":
        """`word` is what an answer's first two deltas repeat, if that is evidence of the fault."""
        is_evidence = word and (self.doubles_first_token is not False or self.doubled_word not in ("", word))
        if is_evidence:
            return replace(self, doubles_first_token=True, doubled_word="")
        verdict = self.doubles_first_token if repeats else False
        is_known = (verdict, word) == (self.doubles_first_token, self.doubled_word)
        return self if is_known else replace(self, doubles_first_token=verdict, doubled_word=word)


_NOTHING = Learnt()


class Memory:
    def __init__(self) -> None:
        self._learnt: OrderedDict[tuple[str, str], Learnt] = OrderedDict()
        self._lock = threading.Lock()  # a session with much to do runs in a thread

    def recall(self, upstream: str, model: str, now: float) -> Learnt:
        learnt = self._learnt.get((upstream, model[:_MAX_NAME_LENGTH]), _NOTHING)
        learnt = replace(learnt, mends={}) if learnt.mends and now >= learnt.mends_until else learnt
        return replace(learnt, route=None) if learnt.route and now >= learnt.route_until else learnt

    def note(self, upstream: str, model: str, **facts: Any) -> None:
        key = upstream, model[:_MAX_NAME_LENGTH]
        with self._lock:
            self._learnt[key] = replace(self._learnt.get(key, _NOTHING), **facts)
            self._learnt.move_to_end(key)
            if len(self._learnt) > MAX_MODELS:
                self._learnt.popitem(last=False)

    def is_news(self, upstream: str, hint: str, model: str = "") -> bool:
        """True the first time that it is asked."""
        given = self.recall(upstream, model, 0).hints
        if is_new := hint not in given and len(given) < _MAX_HINTS:
            self.note(upstream, model, hints=given | {hint})
        return is_new
