"""Decides what a request that the server has taken shows about the mends of later ones."""

from proxy.core.mends import MENDS
from proxy.core.mends.base import Details
from proxy.core.mends.mended import MendSource, would_change
from proxy.core.session.attempts import ChatSummary
from proxy.core.session.memory import KEEP_SECONDS, Memory


def learn_mends(chat: ChatSummary, memory: Memory, now: float) -> None:
    upstream = chat.last.target.name
    until = now + KEEP_SECONDS
    needless = _needless_mends(chat)
    if needless:
        memory.forget_mends(upstream, chat.model, needless)

    # A retry may succeed by luck. So a guess is remembered only when it has worked twice, and the
    # server has not taken such a request unmended in between.
    earlier_guesses = chat.last.learnt.guessed_mends
    guesses = _harmless_guesses(chat)
    lessons = _mends_asked_for(chat)
    for name, details in guesses.items():
        if name in earlier_guesses:
            lessons[name] = details
    if lessons:
        memory.note_mends(upstream, chat.model, until, lessons)

    unconfirmed = {}
    for name, details in (dict(earlier_guesses) | guesses).items():
        if name not in lessons and not would_change(name, chat.last.request.body, details):
            unconfirmed[name] = details
    if unconfirmed != earlier_guesses:
        memory.note(upstream, chat.model, until, guessed_mends=unconfirmed)


def _needless_mends(chat: ChatSummary) -> list[str]:
    """Those that ran ahead in vain, since the server has taken what they would have changed."""
    if chat.last.mended is chat.first.mended:
        return []
    names = []
    for name, source in chat.first.mends.items():
        details = chat.first.mended.chosen[name].details
        if source is MendSource.MEMORY and would_change(name, chat.last.request.body, details):
            names.append(name)
    return names


def _mends_asked_for(chat: ChatSummary) -> dict[str, Details]:
    mends = {}
    for name, source in chat.last.mends.items():
        if source is not MendSource.PHRASE or not MENDS[name].loss.may_be_remembered:
            continue
        details = chat.last.mended.chosen[name].details
        # A new detail renews none of those that came from memory.
        known = chat.last.learnt.mends.get(name, ())
        new = tuple(detail for detail in details if detail not in known)
        mends[name] = new or details
    return mends


def _harmless_guesses(chat: ChatSummary) -> dict[str, Details]:
    """None at all if one of them gives something up, since that may be the one that helped.

    A guess has mends that were not needed, and those must cost another client nothing.
    """
    original = chat.last.stream.request.body
    guesses = {}
    for name, source in chat.last.mends.items():
        if source is not MendSource.GUESS:
            continue
        details = chat.last.mended.chosen[name].details
        if not MENDS[name].loss_for(original, details).may_run_ahead:
            return {}
        guesses[name] = details
    return guesses
