"""What earlier requests have shown of one upstream and model. `session/memory.py` keeps it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from proxy.core.model.upstream_call import ServerApi


class Detour(NamedTuple):
    """A way around an empty stream, which later requests take from the start."""

    profile: str | None = None
    api: ServerApi | None = None
    unset_think: bool = False  # OVAI gives no text otherwise


class FirstToken(NamedTuple):
    """How an answer began."""

    is_repeated: bool  # its first two deltas are the same
    word: str = ""  # what they repeat, if a healthy model would hardly do so


@dataclass(frozen=True)
class Learnt:
    """The facts that are in force for one request. The defaults mean that nothing is known."""

    detour: Detour | None = None
    recoveries: int = 0  # from empty streams, in a row
    doubles_first_token: bool | None = None
    doubled_word: str = ""  # by the latest answer of a model that counts as healthy
    ends_streams: bool = False  # one has had its end marker, so one without is really cut
    mends: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # each with its details
    guessed_mends: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # that worked once
    trusted_mends: tuple[str, ...] = ()  # only in a replay: those that ran ahead in the recording

    def after_first_token(self, token: FirstToken) -> "Learnt":
        if self._shows_doubling(token.word):
            return replace(self, doubles_first_token=True, doubled_word="")
        if token.is_repeated:
            return replace(self, doubled_word=token.word)
        return replace(self, doubles_first_token=False, doubled_word=token.word)

    def _shows_doubling(self, word: str) -> bool:
        if not word:
            return False
        if self.doubles_first_token is not False:
            return True
        # A model that has been healthy may repeat one word by chance, but not two different ones.
        return self.doubled_word not in ("", word)
