"""Chooses the mends for one request at one upstream.

They come from the config, from the memory of what worked before, from the words of this request's
refusals, and from guesses.

What worked before was learnt from other clients' requests, which may have been odd. So a
remembered mend runs ahead of a refusal only if it gives up nothing. Any other waits until this
request is itself refused.
"""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import TypeAlias

from proxy.core.mends import MENDS, tool_names
from proxy.core.mends.base import Details, is_well_formed, without
from proxy.core.mends.guesses import Guesses
from proxy.core.mends.loss import Loss
from proxy.core.mends.mended import (
    ChosenMend,
    ChosenMends,
    Mended,
    MendSource,
    MendSources,
    apply_mends,
)
from proxy.core.mends.modes import MendMode, MendModes
from proxy.core.mends.refusal import Refusal
from proxy.core.model.failure import Failure
from proxy.core.model.request import ChatRequest
from proxy.core.text.jsonio import Json

MAX_ROUNDS = 8  # the tries after the first
_MAX_DETAILS = 64

DetailsByMend: TypeAlias = Mapping[str, Details]


class Mender:
    """Holds the request to send next, and changes it after each refusal.

    `mend_for` and `guess` return True if `request` is now one that has not been refused yet.
    """

    def __init__(
        self,
        request: ChatRequest,
        modes: MendModes,
        learnt: DetailsByMend,
        trusted: Collection[str] = (),
    ) -> None:
        """`modes` has every mend that may be used.

        Of the `learnt` ones, those that are `trusted` run ahead whatever they give up.
        """
        self.request = request
        self.mended = Mended(request.body, chosen={}, applied={})
        self._original = request
        self._allowed = dict(modes)
        self._refused: list[Json] = []
        self._waiting: dict[str, Details] = {}  # remembered, but not in use until a refusal
        self._words_against_setting: dict[str, str] = {}  # by mend

        chosen = self._configured()
        for name in learnt.keys() & modes.keys():
            details = learnt[name]
            if name in chosen:
                details = _merge_details(name, details, chosen[name].details)
                chosen[name] = ChosenMend(MendSource.CONFIG, details)
            elif name in trusted or self._may_run_ahead(name, details):
                chosen[name] = ChosenMend(MendSource.MEMORY, details)
            else:
                self._waiting[name] = details
        self._use(chosen)

    @property
    def applied(self) -> MendSources:
        return self.mended.applied

    @property
    def sent_names(self) -> dict[str, str]:
        """Of the client's tools, those that the server knows by another name."""
        name = tool_names.ToolNames.name
        if name not in self.applied:
            return {}
        return tool_names.sent_names(self._original.body, self.mended.chosen[name].details)

    def mend_for(self, failure: Failure) -> bool:
        """Mend what the refusal's words ask for."""
        if not self._note_refusal():
            return False
        self._restore_settings(failure.message)
        for mends in _mends_asked_for(Refusal(failure), self._allowed, self.request.body):
            used = self._add_each(mends, MendSource.PHRASE)
            for name in used:
                if MENDS[name].loss is Loss.SETTING:
                    self._words_against_setting[name] = failure.message
            # An earlier request was refused in the same way, so this one is likely to need the
            # other mends that followed then.
            if used & self._waiting.keys():
                self._add_waiting()
            if used:
                return self._is_untried
        return False

    def guess(self) -> bool:
        """Make the request plainer, without a look at any words."""
        if not self._note_refusal():
            return False
        if self._withdraw_memory():
            return True
        if self._add_waiting() and self._is_untried:
            return True
        while True:
            mends = self._guesses.take(self.request.body, self._tries_left)
            if not mends:
                return False
            self._use(self._chosen_with(mends, MendSource.GUESS))
            if self._is_untried:
                return True

    @cached_property
    def _guesses(self) -> Guesses:
        return Guesses(self._allowed)

    @cached_property
    def _is_well_formed(self) -> bool:
        return is_well_formed(self._original.body)

    @property
    def _is_untried(self) -> bool:
        return self.request.body not in self._refused

    @property
    def _tries_left(self) -> int:
        return 1 + MAX_ROUNDS - len(self._refused)

    def _configured(self) -> dict[str, ChosenMend]:
        chosen = {}
        for name, mode in self._allowed.items():
            if mode is MendMode.ALWAYS:
                chosen[name] = ChosenMend(MendSource.CONFIG, MENDS[name].configured_details)
        return chosen

    def _may_run_ahead(self, name: str, details: Details) -> bool:
        if not self._is_well_formed:
            return False
        return MENDS[name].loss_for(self._original.body, details).may_run_ahead

    def _note_refusal(self) -> bool:
        """Return whether there may be another try."""
        if self._is_untried:
            self._refused.append(self.request.body)
        return self._tries_left > 0 and self._is_well_formed

    def _restore_settings(self, words: str) -> None:
        """If the same words come back, they only seemed to be about the client's setting."""
        for name, earlier_words in list(self._words_against_setting.items()):
            if words == earlier_words:
                del self._words_against_setting[name]
                del self._allowed[name]
                self._use(without(dict(self.mended.chosen), name))

    def _withdraw_memory(self) -> bool:
        """What ran ahead may be the very thing that the server refuses, if that has changed."""
        is_first_refusal = len(self._refused) == 1
        if not is_first_refusal or MendSource.MEMORY not in self.applied.values():
            return False
        self._use(self._configured())
        return self._is_untried

    def _add_waiting(self) -> bool:
        used = self._add_each(self._waiting, MendSource.MEMORY)
        self._waiting = {}
        return bool(used)

    def _add_each(self, mends: DetailsByMend, source: MendSource) -> set[str]:
        """Use those that change the request, and return them."""
        used = set()
        # The order matters, since a mend may change nothing until an earlier one has run.
        for name in MENDS:
            if name not in mends:
                continue
            chosen = self._chosen_with({name: mends[name]}, source)
            mended = apply_mends(self._original.body, chosen)
            if mended.body != self.request.body:
                self._hold(mended)
                used.add(name)
        return used

    def _chosen_with(self, mends: DetailsByMend, source: MendSource) -> ChosenMends:
        chosen = dict(self.mended.chosen)
        for name, details in mends.items():
            earlier = chosen.get(name)
            if earlier is None:
                chosen[name] = ChosenMend(source, details)
                continue
            details = _merge_details(name, details, earlier.details)
            if details != earlier.details:
                chosen[name] = ChosenMend(source, details)
        return chosen

    def _use(self, chosen: ChosenMends) -> None:
        """Build the request anew, from the original and these mends."""
        if chosen and not self._is_well_formed:
            return
        self._hold(apply_mends(self._original.body, chosen))

    def _hold(self, mended: Mended) -> None:
        self.mended = mended
        self.request = self._original
        if mended.applied:
            self.request = ChatRequest(mended.body, dropped=self._original.dropped)
            self.request.size = self._original.size


def _mends_asked_for(refusal: Refusal, allowed: Collection[str], body: Json) -> list[DetailsByMend]:
    """In groups. A later group counts only if the earlier ones change nothing."""
    by_field = {}
    by_phrase = {}
    costly = []
    for name in allowed:
        mend = MENDS[name]
        details = mend.read(refusal, body)
        if details is None:
            continue
        if mend.reads_fields:
            by_field[name] = details
        elif mend.loss.may_be_remembered:
            by_phrase[name] = details
        else:
            costly.append({name: details})
    # A server that names fields often quotes the request too, where any phrase may stand.
    return [by_field, by_phrase, *costly]


def _merge_details(name: str, newer: Details, older: Details) -> Details:
    """What holds for later requests adds up. Of anything else, only the latest word counts."""
    if not MENDS[name].loss.may_be_remembered:
        return newer
    unique = tuple(dict.fromkeys(newer + older))
    if len(unique) == len(older):
        return older
    return unique[:_MAX_DETAILS]
