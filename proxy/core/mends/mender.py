"""Chooses the mends for one request at one upstream.

They come from three places: the config, the memory of what worked before, and the refusals of
this request.

What worked before was learnt from other clients' requests, which may have been odd. So a
remembered mend runs ahead of a refusal only if it keeps the request's meaning. Any other waits
until this request is itself refused.
"""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import NamedTuple, TypeAlias

from proxy.core.decode.error_kinds import CONTEXT_OVERFLOW
from proxy.core.mends import MENDS
from proxy.core.mends.base import Details, messages
from proxy.core.mends.modes import MendMode, MendModes
from proxy.core.mends.refusal import Refusal
from proxy.core.mends.tool_names import ToolNames, short_name
from proxy.core.model.failure import Failure
from proxy.core.model.request import ChatRequest
from proxy.core.text.jsonio import Json

MAX_ROUNDS = 8
_MAX_DETAILS = 64

_REFUSAL_STATUSES = (400, 422, 500)
# With these the request is at fault, whatever the words. A 500 may be a passing fault.
_BAD_REQUEST_STATUSES = (400, 422)

DetailsByMend: TypeAlias = Mapping[str, Details]


class _MendedBody(NamedTuple):
    body: Json
    applied: tuple[str, ...]  # the mends that changed it


class Mender:
    """Holds the request to send next, and changes it after each refusal."""

    def __init__(
        self,
        request: ChatRequest,
        choices: MendModes,
        learnt: DetailsByMend,
        trusted: Collection[str] = (),
    ) -> None:
        """`choices` has every mend that may be used.

        Of the `learnt` ones, those that are `trusted` run ahead whatever they give up.
        """
        self.request = request
        self.applied: tuple[str, ...] = ()  # the mends that have changed `request`
        self.remembered_mend_failed = (
            False  # a request that was changed from memory has been refused
        )

        self._original = request
        self._allowed = choices
        self._rounds = 0
        self._in_use: DetailsByMend = {}

        self._from_config: dict[str, Details] = {}
        self._from_refusals: dict[str, Details] = {}
        self._from_memory: dict[str, Details] = {}
        self._waiting: dict[str, Details] = {}  # remembered, but not in use until a refusal

        for name, mode in choices.items():
            if mode is MendMode.ALWAYS:
                self._from_config[name] = ()
        for name in learnt.keys() & choices.keys():
            details = learnt[name]
            if name in self._from_config or name in trusted or self._keeps_meaning(name, details):
                self._from_memory[name] = details
            else:
                self._waiting[name] = details
        self._use(self._from_config | self._from_memory)

    def mend_for(self, failure: Failure) -> bool:
        """Mend the request. True if it has changed, and so is worth sending again."""
        if self._rounds >= MAX_ROUNDS or not self._allowed or not self._is_well_formed:
            return False
        self._rounds += 1

        refusal = Refusal(failure)
        matching = self._matching_mends(refusal)
        used = self._try_matching(matching)
        if used:
            # An earlier request was refused in the same way, so this one is likely to need the
            # other mends that followed then.
            if used & self._waiting.keys():
                self._try_waiting()
            return True

        if failure.status not in _REFUSAL_STATUSES or failure.code == CONTEXT_OVERFLOW:
            return False
        if failure.status in _BAD_REQUEST_STATUSES and self._try_waiting():
            return True

        was_changed_from_memory = any(name in self._from_memory for name in self.applied)
        if not was_changed_from_memory:
            return False
        self.remembered_mend_failed = True
        # The refusal is about the request's shape, so the server may now want another one.
        if matching or refusal.fields:
            return self._start_over()
        return False

    @property
    def mends_to_remember(self) -> dict[str, Details]:
        """What this request's refusals have shown that holds for later ones."""
        found = self._from_refusals
        return {name: found[name] for name in found if MENDS[name].is_remembered}

    @property
    def mends_needing_a_refusal(self) -> list[str]:
        """The new mends for which the next request like this one will have to be refused too."""
        names = []
        for name in self.applied:
            is_new = name in self._from_refusals and name not in self._from_config
            if is_new and not self._keeps_meaning(name, self._in_use[name]):
                names.append(name)
        return names

    @property
    def sent_names(self) -> dict[str, str]:
        """Of the client's tools, those that the server knows by another name."""
        if ToolNames.name not in self.applied:
            return {}
        sent_names = {}
        for name in self._original.tool_names:
            sent_name = short_name(name)
            if sent_name != name:
                sent_names[name] = sent_name
        return sent_names

    @cached_property
    def _is_well_formed(self) -> bool:
        """Mends rely on every message being an object."""
        return all(isinstance(message, dict) for message in messages(self._original.body))

    def _keeps_meaning(self, name: str, details: Details) -> bool:
        if not self._is_well_formed:
            return False
        return MENDS[name].keeps_meaning(self._original.body, details)

    def _matching_mends(self, refusal: Refusal) -> DetailsByMend:
        matching = {}
        for name in self._allowed:
            details = MENDS[name].read(refusal, self.request.body)
            if details is not None:
                matching[name] = details
        return matching

    def _try_matching(self, matching: DetailsByMend) -> set[str]:
        """Return the mends that have changed the request."""
        # A server that names fields often quotes the request too, where any phrase may stand.
        # So phrases count only if the fields lead nowhere.
        by_field = {name: matching[name] for name in matching if MENDS[name].reads_fields}
        used = self._try_new(by_field)
        if used:
            return used
        by_phrase = {name: matching[name] for name in matching if name not in by_field}
        return self._try_new(by_phrase)

    def _try_new(self, mends: DetailsByMend) -> set[str]:
        used = set()
        for name, details in mends.items():
            if self._try(name, details):
                earlier_details = self._from_refusals.get(name, ())
                self._from_refusals[name] = _merge_details(details, earlier_details)
                used.add(name)
        return used

    def _try_waiting(self) -> bool:
        """Return whether the request has changed."""
        waiting = self._waiting
        self._waiting = {}
        has_changed = False
        # The order matters, since a mend may change nothing until an earlier one has run.
        for name in MENDS:
            if name in waiting and self._try(name, waiting[name]):
                self._from_memory[name] = waiting[name]
                has_changed = True
        return has_changed

    def _try(self, name: str, details: Details) -> bool:
        """Use a mend, if that changes the request."""
        mends = dict(self._in_use)
        mends[name] = _merge_details(details, mends.get(name, ()))
        if _apply_mends(self._original.body, mends).body == self.request.body:
            return False
        self._use(mends)
        return True

    def _start_over(self) -> bool:
        """Keep only the config's mends. Return whether that changes the request."""
        refused_body = self.request.body
        self._from_refusals = {}
        self._from_memory = {}
        self._waiting = {}
        self._use(self._from_config)
        return self.request.body != refused_body

    def _use(self, mends: DetailsByMend) -> None:
        """Build the request anew, from the original and these mends."""
        self._in_use = mends
        self.request = self._original
        self.applied = ()
        if not mends or not self._is_well_formed:
            return
        mended = _apply_mends(self._original.body, mends)
        if mended.applied:
            self.applied = mended.applied
            self.request = ChatRequest(mended.body, dropped=self._original.dropped)
            self.request.size = self._original.size


def _apply_mends(body: Json, mends: DetailsByMend) -> _MendedBody:
    applied = []
    for name, mend in MENDS.items():
        if name not in mends:
            continue
        mended = mend.apply(body, mends[name])
        if mended != body:
            body = mended
            applied.append(name)
    return _MendedBody(body, tuple(applied))


def _merge_details(newer: Details, older: Details) -> Details:
    unique = tuple(dict.fromkeys(newer + older))
    return unique[:_MAX_DETAILS]
