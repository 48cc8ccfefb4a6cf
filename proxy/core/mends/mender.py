"""Chooses the mends for one request at one upstream: those that are set, those that worked before, and new ones."""

from collections.abc import Mapping
from typing import TypeAlias

from proxy.core.failure import Failure
from proxy.core.jsonio import Json
from proxy.core.mends import MENDS
from proxy.core.mends.base import Details, messages
from proxy.core.mends.refusal import Refusal
from proxy.core.mends.tool_names import ToolNames, short_name
from proxy.core.request import ChatRequest

MAX_ROUNDS = 8
_MAX_DETAILS = 64

Chosen: TypeAlias = Mapping[str, Details]


class Mender:
    def __init__(self, request: ChatRequest, choices: Mapping[str, bool | None], learnt: Chosen) -> None:
        """`choices` has every mend that may be used: True from the start, None after a refusal."""
        self._original = self.request = request
        self._choices = choices
        self._rounds = 0
        self._chosen = {name: learnt.get(name, ()) for name, on in choices.items() if on or name in learnt}
        self._new: set[str] = set()
        self.applied: tuple[str, ...] = ()  # those that change this request
        if self._chosen and self._is_well_formed:
            self._use(*self._mended(self._chosen))

    def hear(self, failure: Failure) -> bool:
        """Whether the request has changed, and is worth asking again."""
        if self._rounds >= MAX_ROUNDS or not self._choices or not self._is_well_formed:
            return False
        self._rounds += 1
        refusal, before = Refusal(failure), self.request.body
        for name in self._choices:
            if (details := MENDS[name].read(refusal, before)) is None:
                continue
            details = tuple(dict.fromkeys((*details, *self._chosen.get(name, ()))))[:_MAX_DETAILS]
            body, applied = self._mended(chosen := self._chosen | {name: details})
            if body != self.request.body:
                self._chosen = chosen
                self._new.add(name)
                self._use(body, applied)
        return self.request.body is not before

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

    def _mended(self, chosen: Chosen) -> tuple[Json, tuple[str, ...]]:
        body, applied = self._original.body, []
        for name, mend in MENDS.items():
            if name in chosen and (mended := mend.apply(body, chosen[name])) != body:
                body = mended
                applied.append(name)
        return body, tuple(applied)

    def _use(self, body: Json, applied: tuple[str, ...]) -> None:
        self.request = ChatRequest(body, dropped=self._original.dropped) if applied else self._original
        self.applied = applied
