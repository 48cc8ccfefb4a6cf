"""Chooses the mends for one request at one upstream: those that are set, those that worked before, and new ones.

What worked before was learnt from other clients' requests, which may have been odd. So a remembered mend runs ahead
of a refusal only if it keeps the request's meaning. Any other waits until this request is itself refused.
"""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import TypeAlias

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
_REFUSING = (400, 422, 500)
_BLAMING = (400, 422)  # the request is at fault, whatever the words; a 500 may be a passing one
_MAX_DETAILS = 64

Chosen: TypeAlias = Mapping[str, Details]


class Mender:
    def __init__(
        self,
        request: ChatRequest,
        choices: MendModes,
        learnt: Chosen,
        trusted: Collection[str] = (),
    ) -> None:
        """`choices` has every mend that may be used.

        Of the `learnt` ones, those that are `trusted` run ahead whatever they give up.
        """
        self._original = request
        self._choices = choices
        self._rounds = 0
        self._set: Chosen = {name: () for name, mode in choices.items() if mode is MendMode.ALWAYS}
        self._new: dict[str, Details] = {}  # what this request's own refusals have named
        self._recalled: dict[str, Details] = {}  # from memory, and in use
        self._waiting: dict[str, Details] = {}  # from memory, until a refusal
        self.doubts_memory = False  # a request that was changed from memory has been refused
        for name in learnt.keys() & choices.keys():
            if name in self._set or name in trusted or self._keeps_meaning(name, learnt[name]):
                self._recalled[name] = learnt[name]
            else:
                self._waiting[name] = learnt[name]
        self._use({**self._set, **self._recalled})

    def mend_for(self, failure: Failure) -> bool:
        """Whether the request has changed, and is worth asking again."""
        if self._rounds >= MAX_ROUNDS or not self._choices or not self._is_well_formed:
            return False
        self._rounds += 1
        refusal = Refusal(failure)
        before = self.request.body
        heard = self._read(refusal)
        if used := self._try_heard(heard):
            if (
                used & self._waiting.keys()
            ):  # it has been refused as others were, so what followed then is likely
                self._try_waiting()
            return True
        if failure.status not in _REFUSING or failure.code == CONTEXT_OVERFLOW:
            return False
        if failure.status in _BLAMING and self._try_waiting():
            return True
        if self._recalled.keys() & self.applied:
            self.doubts_memory = True
            if (
                heard or refusal.fields
            ):  # it is about the request's shape, so the server may have changed its ways
                self._recalled = {}
                self._waiting = {}
                self._new = {}
                self._use(self._set)
                return self.request.body != before
        return False

    @property
    def lessons(self) -> dict[str, Details]:
        """What this request's refusals have shown that holds for later ones."""
        return {name: details for name, details in self._new.items() if MENDS[name].is_remembered}

    @property
    def never_ahead(self) -> list[str]:
        """The new mends for which the next request like this one will have to be refused too."""
        new = [name for name in self.applied if name in self._new and name not in self._set]
        return [name for name in new if not self._keeps_meaning(name, self._chosen[name])]

    @property
    def sent_names(self) -> dict[str, str]:
        """Of the client's tools, those that the server knows by another name."""
        names = self._original.tool_names if ToolNames.name in self.applied else []
        return {name: short for name in names if (short := short_name(name)) != name}

    @cached_property
    def _is_well_formed(self) -> bool:
        return all(isinstance(message, dict) for message in messages(self._original.body))

    def _keeps_meaning(self, name: str, details: Details) -> bool:
        return self._is_well_formed and MENDS[name].keeps_meaning(self._original.body, details)

    def _read(self, refusal: Refusal) -> Chosen:
        """The mends that know its words."""
        readings = {name: MENDS[name].read(refusal, self.request.body) for name in self._choices}
        return {name: details for name, details in readings.items() if details is not None}

    def _try_heard(self, heard: Chosen) -> set[str]:
        """The ones that have changed the request."""
        # A server that names fields often quotes the request too, where any phrase may stand.
        for by_fields in (True, False):
            used = set()
            for name, details in heard.items():
                if MENDS[name].reads_fields is by_fields and self._try(name, details):
                    self._new[name] = _joined(details, self._new.get(name, ()))
                    used.add(name)
            if used:
                return used
        return set()

    def _try_waiting(self) -> bool:
        waiting = self._waiting
        self._waiting = {}
        before = self.request
        for (
            name
        ) in MENDS:  # in their order, since one may change nothing until an earlier one has run
            if name in waiting and self._try(name, waiting[name]):
                self._recalled[name] = waiting[name]
        return self.request is not before

    def _try(self, name: str, details: Details) -> bool:
        """Use a mend, if that changes the request."""
        chosen = {**self._chosen, name: _joined(details, self._chosen.get(name, ()))}
        body, _ = self._mended(chosen)
        if body == self.request.body:
            return False
        self._use(chosen)
        return True

    def _use(self, chosen: Chosen) -> None:
        self._chosen = chosen
        body, self.applied = self._mended(chosen if chosen and self._is_well_formed else {})
        self.request = (
            ChatRequest(body, dropped=self._original.dropped) if self.applied else self._original
        )
        self.request.size = self._original.size

    def _mended(self, chosen: Chosen) -> tuple[Json, tuple[str, ...]]:
        """The body, and the mends that change it."""
        body, applied = self._original.body, []
        for name in filter(chosen.__contains__, MENDS):
            if (mended := MENDS[name].apply(body, chosen[name])) != body:
                body = mended
                applied.append(name)
        return body, tuple(applied)


def _joined(newer: Details, older: Details) -> Details:
    return tuple(dict.fromkeys(newer + older))[:_MAX_DETAILS]
