"""Decides what a finished request shows about later ones, and puts that into the memory."""

import enum

from proxy.core.model.learnt import Detour
from proxy.core.session.attempts import ChatSummary, OwnRoute, Summary
from proxy.core.session.memory import KEEP_SECONDS, Memory
from proxy.core.session.mend_learning import learn_mends
from proxy.core.session.report import Report

_RECOVERIES_IN_A_ROW = 2
_KEEP_DETOUR_SECONDS = 600


class Discovery(enum.Enum):
    """A change in the memory that the operator should hear of."""

    IS_OVAI = enum.auto()
    NEEDS_DETOUR = enum.auto()
    DOUBLES_FIRST_TOKEN = enum.auto()
    NO_LONGER_DOUBLES = enum.auto()


def learn(summary: Summary, report: Report, memory: Memory, now: float) -> list[Discovery]:
    if _shows_need_for_bridge(summary, report):
        request = summary.request
        model = summary.target.real_name(request.model)
        memory.note_bridged(summary.target.name, model, request.api.name, now)
    if summary.chat is None:
        return []

    if report.was_accepted:
        learn_mends(summary.chat, memory, now)
    if _shows_end_marker(summary.chat, report):
        until = now + KEEP_SECONDS
        memory.note(summary.target.name, summary.chat.model, until, ends_streams=True)
    discoveries = []
    if report.has_answered:
        discoveries.append(_learn_detour(summary.chat, memory, now))
    discoveries.append(_learn_first_token(summary.chat, memory, now))
    return [discovery for discovery in discoveries if discovery]


def _shows_end_marker(chat: ChatSummary, report: Report) -> bool:
    has_ended = chat.last.request.stream and report.outcome == "ok"
    return has_ended and not report.repairs["assume_finished"]


def _shows_need_for_bridge(summary: Summary, report: Report) -> bool:
    """Only by what no client can bring about. A refusal may be of one client's mistake."""
    if summary.own_route is OwnRoute.IS_LLAMACPPS:
        return True
    # Only an answer shows that the route was not missing because the server was still starting.
    if summary.chat is None or not summary.request.api.own_route or not report.has_answered:
        return False
    # Behind a gateway, llama.cpp shows only in its answers, so each one renews what is known.
    if summary.chat.recognised == "llamacpp":
        return True
    # With a hosted tool, the 404 may be that of the tool's own address.
    return summary.own_route is OwnRoute.IS_MISSING and summary.chat.last.translation.is_complete


def _learn_detour(chat: ChatSummary, memory: Memory, now: float) -> Discovery | None:
    attempt = chat.last
    upstream = attempt.target.name
    until = now + KEEP_SECONDS
    if _needed_ovais_own_route(chat) and not attempt.learnt.detour:
        memory.note(upstream, chat.model, until, detour=Detour(profile="ovai"))
        return Discovery.IS_OVAI
    if not attempt.request.stream:
        return None

    recoveries = memory.recall(upstream, chat.model, now).recoveries
    if not chat.has_recovered:
        # A detour is forgotten when it was asked and failed, not when a request could not take it.
        has_failed = attempt.learnt.detour and attempt.settings.api != chat.first.settings.api
        ends_a_run = recoveries and not attempt.learnt.detour
        if has_failed or ends_a_run:
            memory.note(upstream, chat.model, until, detour=None, recoveries=0)
        return None
    if recoveries + 1 < _RECOVERIES_IN_A_ROW:
        memory.note(upstream, chat.model, until, recoveries=recoveries + 1)
        return None
    detour = Detour(api=attempt.settings.api, unset_think=attempt.settings.for_ovai)
    memory.note(upstream, chat.model, now + _KEEP_DETOUR_SECONDS, detour=detour, recoveries=0)
    return Discovery.NEEDS_DETOUR


def _needed_ovais_own_route(chat: ChatSummary) -> bool:
    if chat.recognised != "ovai":
        return False
    if chat.last.settings.api == "ollama":
        return chat.has_recovered
    return bool(chat.last.stream.request.tools)  # its /v1 would drop this turn's calls in the next


def _learn_first_token(chat: ChatSummary, memory: Memory, now: float) -> Discovery | None:
    token = chat.last.stream.first_token
    if token is None:
        return None
    upstream = chat.last.target.name
    until = now + KEEP_SECONDS
    before = memory.recall(upstream, chat.model, now)
    after = before.after_first_token(token)
    memory.note(upstream, chat.model, until, doubled_word=after.doubled_word)
    # A repeat such as "1", "1" is no evidence, so it renews no verdict.
    if token.word or not token.is_repeated:
        memory.note(upstream, chat.model, until, doubles_first_token=after.doubles_first_token)

    if after.doubles_first_token and not before.doubles_first_token:
        return Discovery.DOUBLES_FIRST_TOKEN
    if before.doubles_first_token and not after.doubles_first_token:
        return Discovery.NO_LONGER_DOUBLES
    return None
