"""Chooses the mends for one request at one upstream: those that are set, those that worked before, and new ones."""

from collections.abc import Mapping
from typing import TypeAlias

from proxy.core.decode.error_kinds import CONTEXT_OVERFLOW
from proxy.core.failure import Failure
from proxy.core.jsonio import Json
from proxy.core.mends import MENDS
from proxy.core.mends.base import Details, messages
from proxy.core.mends.refusal import Refusal
from proxy.core.mends.tool_names import ToolNames, short_name
from proxy.core.request import ChatRequest

MAX_ROUNDS = 8
_REFUSING = (400, 422, 500)
_MAX_DETAILS = 64

Chosen: TypeAlias = Mapping[str, Details]


class Mender:
    def __init__(self, request: ChatRequest, choices: Mapping[str, bool | None], learnt: Chosen) -> None:
        """`choices` has every mend that may be used: True from the start, None after a refusal."""
        self._original = request
        self._choices = choices
        self._rounds = 0
        self._set: Chosen = {name: () for name, on in choices.items() if on}
        self._new: set[str] = set()
        self._recalled = {name: details for name, details in learnt.items() if name in choices}
        self.doubts_memory = False  # a request that was changed from memory has been refused
        self._use({**self._set, **self._recalled})

    def hear(self, failure: Failure) -> bool:
        """Whether the request has changed, and is worth asking again."""
        if self._rounds >= MAX_ROUNDS or not self._choices or not self._is_well_formed:
            return False
        self._rounds += 1
        refusal, before = Refusal(failure), self.request.body
        heard = {name: found for name in self._choices if (found := MENDS[name].read(refusal, before)) is not None}
        # A server that names fields often quotes the request too, where any phrase may stand.
        for by_fields in (True, False):
            for name in [name for name in heard if MENDS[name].reads_fields is by_fields]:
                self._try(name, heard[name])
            if self.request.body is not before:
                return True
        if failure.status in _REFUSING and failure.code != CONTEXT_OVERFLOW and self._recalled.keys() & self.applied:
            self.doubts_memory = True
            if heard or refusal.fields:  # it is about the request's shape, so the server may have changed its ways
                self._recalled, self._new = {}, set()
                self._use(self._set)
                return self.request.body != before
        return False

    @property
    def lessons(self) -> dict[str, Details]:
        """What this request's refusals have shown that holds for later ones."""
        lasting = {name: MENDS[name].lasting(self._chosen[name]) for name in self._new}
        return {name: details for name, details in lasting.items() if details is not None}

    @property
    def sent_names(self) -> dict[str, str]:
        """Of the client's tools, those that the server knows by another name."""
        names = self._original.tool_names if ToolNames.name in self.applied else []
        return {name: short for name in names if (short := short_name(name)) != name}

    @property
    def _is_well_formed(self) -> bool:
        return all(isinstance(message, dict) for message in messages(self._original.body))

    def _try(self, name: str, details: Details) -> None:
        details = tuple(dict.fromkeys((*details, *self._chosen.get(name, ()))))[:_MAX_DETAILS]
        if self._mended(chosen := {**self._chosen, name: details})[0] != self.request.body:
            self._new.add(name)
            self._use(chosen)

    def _use(self, chosen: Chosen) -> None:
        self._chosen = chosen
        body, self.applied = self._mended(chosen if chosen and self._is_well_formed else {})
        self.request = ChatRequest(body, dropped=self._original.dropped) if self.applied else self._original

    def _mended(self, chosen: Chosen) -> tuple[Json, tuple[str, ...]]:
        """The body, and the mends that change it."""
        body, applied = self._original.body, []
        for name in filter(chosen.__contains__, MENDS):
            if (mended := MENDS[name].apply(body, chosen[name])) != body:
                body = mended
                applied.append(name)
        return body, tuple(applied)
