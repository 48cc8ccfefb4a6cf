"""Words what the operator should know after a request: what was learnt, and what would help."""

from collections.abc import Iterator
from typing import NamedTuple

from proxy.core.mends import MENDS
from proxy.core.mends.mended import ChosenMend, MendSource, apply_mends, would_change
from proxy.core.model.failure import Failure
from proxy.core.servers.ollama_request import think_setting
from proxy.core.session.attempts import ChatAttempt, ChatSummary, OwnRoute, Summary
from proxy.core.session.config_scope import MAX_SHOWN_NAME, ConfigScope
from proxy.core.session.hints import Hint
from proxy.core.session.learning import Discovery
from proxy.core.session.memory import Memory
from proxy.core.session.refused_fields import refused_field
from proxy.core.session.report import Report

_MAX_NAMED_TOOLS = 16
_MAX_TOOL_NAME = 60


class _Advice(NamedTuple):
    """A line for the log."""

    text: str
    topic: str = ""  # if it has one, it is given only once
    model: str = ""  # if it has one, once for each model


def advise(
    summary: Summary, discoveries: list[Discovery], report: Report, memory: Memory
) -> list[str]:
    """The lines for the log."""
    candidates = list(_about_own_route(summary, report))
    chat = summary.chat
    if chat:
        candidates.extend(_about_hosted_tools(chat, memory))
        candidates.extend(_about_mends(chat, report))
        candidates.extend(_about_refusal(chat, report))
        candidates.extend(_about_discovery(chat, discovery) for discovery in discoveries)
        candidates.extend(_about_answer(chat, report))
    return _not_yet_given(candidates, summary.target.name, memory)


def advise_on_hint(hint: Hint, attempt: ChatAttempt, memory: Memory) -> list[str]:
    """For one that is found after the session's end."""
    return _not_yet_given([_about_hint(hint, attempt)], attempt.target.name, memory)


def _not_yet_given(candidates: list[_Advice], upstream: str, memory: Memory) -> list[str]:
    lines = []
    for advice in candidates:
        if not advice.topic or memory.is_first_advice(upstream, advice.topic, advice.model):
            lines.append(advice.text)
    return lines


def _about_hint(hint: Hint, attempt: ChatAttempt) -> _Advice:
    text = f"hint for {attempt.target}: {hint}"
    return _Advice(text, hint.name + hint.flag, attempt.stream.request.model)


def _about_own_route(summary: Summary, report: Report) -> Iterator[_Advice]:
    api = summary.request.api
    target = summary.target
    if api.own_route is None or target.policy.profile == "off":
        return
    setting = f'--{api.name} bridge, or {api.name} = "bridge"'
    if report.is_unrepaired:
        text = (
            f"{target} answers {api.own_route} itself, and ssefix repairs nothing there;"
            f" for repairs, use {setting}"
        )
        yield _Advice(text, topic=api.own_route)
    elif summary.own_route is OwnRoute.REFUSES and report.was_accepted:
        text = (
            f"{target} refused a request on its own {api.own_route}, and answered it through chat"
            f" completions; to save that first try, use {setting}"
        )
        yield _Advice(text, topic=f"refused {api.own_route}")


def _about_hosted_tools(chat: ChatSummary, memory: Memory) -> Iterator[_Advice]:
    target = chat.last.target
    unmentioned = []
    for tool in chat.last.translation.hosted_tools[:_MAX_NAMED_TOOLS]:
        name = tool[:_MAX_TOOL_NAME]
        if memory.is_first_advice(target.name, f"hosted {name}"):
            unmentioned.append(name)
    if unmentioned:
        names = ", ".join(unmentioned)
        yield _Advice(
            f"{target} is asked through chat completions, so hosted tools are left out: {names}"
        )


def _about_mends(chat: ChatSummary, report: Report) -> Iterator[_Advice]:
    if not report.was_accepted or chat.last.mended is chat.first.mended:
        return
    target = chat.last.target
    scope = ConfigScope(chat.model[:MAX_SHOWN_NAME], target.glob)
    refused = f"{target}: model {scope.model!r} refused a request"
    original = chat.last.stream.request.body
    costly_guesses = []
    for name, source in chat.last.mends.items():
        mend = MENDS[name]
        details = chat.last.mended.chosen[name].details
        if name in chat.first.mends or mend.loss_for(original, details).may_run_ahead:
            continue
        if source is MendSource.GUESS:
            costly_guesses.append(name)
        elif source is MendSource.PHRASE:
            cure = mend.advice(details) or _setting_that_saves_a_try(name, chat.last, scope)
            text = f"{refused} until it was mended with {name}. {cure}"
            yield _Advice(text, topic=f"mend {name}", model=chat.model)

    if costly_guesses:
        costly_guesses.sort(key=lambda name: MENDS[name].loss)  # as they were tried
        last = costly_guesses[-1]
        text = f"{refused} in words that no mend knows, and took it after the guess {last}."
        if len(costly_guesses) > 1:
            others = ", ".join(costly_guesses[:-1])
            text += f" These guesses were in that try too, and may not be needed: {others}."
        cure = _setting_that_saves_a_try(last, chat.last, scope)
        yield _Advice(f"{text} {cure}", topic=f"mend {last}", model=chat.model)


def _about_refusal(chat: ChatSummary, report: Report) -> Iterator[_Advice]:
    target = chat.last.target
    if report.was_accepted or not isinstance(report.ending, Failure):
        return
    field = refused_field(report.ending, chat.last.request.body)
    if field is None or target.policy.profile == "off":
        return
    scope = ConfigScope(chat.model[:MAX_SHOWN_NAME], target.glob)
    line = scope.line(f'request.drop = ["{field}"]')
    text = (
        f"{target}: model {scope.model!r} refused a request in words that name its {field}, which"
        " may change the answer and so was kept. If the client cannot be changed, request.set gives"
        f" every request another value, or this in {scope.table} leaves it out: {line}"
    )
    yield _Advice(text, topic=f"refused {field}", model=chat.model)


def _setting_that_saves_a_try(name: str, attempt: ChatAttempt, scope: ConfigScope) -> str:
    cost = "That can change the answer, so each request is first asked as it is."
    if not _would_setting_be_enough(name, attempt):
        return cost
    line = scope.line(f"mends.{name} = true")
    return (
        f"{cost} A setting saves that round trip, but {MENDS[name].effect_when_always_on}."
        f" It goes in {scope.table}: {line}"
    )


def _would_setting_be_enough(name: str, attempt: ChatAttempt) -> bool:
    """Some mends do less when they are set than when a refusal has asked for them."""
    mended = attempt.mended
    as_set = ChosenMend(MendSource.CONFIG, MENDS[name].configured_details)
    if as_set.details == mended.chosen[name].details:
        return True
    chosen = {**mended.chosen, name: as_set}
    body = apply_mends(attempt.stream.request.body, chosen).body
    return not would_change(name, body, mended.chosen[name].details)


def _about_discovery(chat: ChatSummary, discovery: Discovery) -> _Advice:
    target = chat.last.target
    settings = chat.last.settings
    model = chat.model[:MAX_SHOWN_NAME]
    match discovery:
        case Discovery.IS_OVAI:
            text = 'is OVAI, whose /v1 loses text and calls; profile = "ovai" saves the first try'
            return _Advice(f"{target} {text}", topic="ovai")
        case Discovery.NEEDS_DETOUR:
            setting = 'profile = "ovai"' if settings.for_ovai else f'api = "{settings.api}"'
            return _Advice(
                f"{target} streamed nothing twice in a row for model {model!r}, so that goes"
                f" through {settings.api} for ten minutes; {setting} makes it permanent"
            )
        case Discovery.DOUBLES_FIRST_TOKEN:
            return _Advice(
                f"{target}: model {model!r} sends its first token twice, so the copy is dropped;"
                " rules.first_token_echo = true or false settles it"
            )
        case Discovery.NO_LONGER_DOUBLES:
            return _Advice(
                f"{target}: model {model!r} has answered without doubling its first token, so"
                " first_token_echo drops nothing for it"
            )


def _about_answer(chat: ChatSummary, report: Report) -> Iterator[_Advice]:
    target = chat.last.target
    for hint in report.hints:
        yield _about_hint(hint, chat.last)

    has_granite_signs = report.repairs["tag_fragment"] and report.repairs["split_content"]
    if has_granite_signs and report.profile == "llamacpp":
        text = (
            f"{target} has llama.cpp's Granite parser bug, which holds the answer back;"
            ' profile = "granite" makes the answer stream as it is generated'
        )
        yield _Advice(text, topic="granite")

    settings = chat.last.settings
    unsets_think = settings.for_ovai and settings.api == "ollama"
    if unsets_think and think_setting(chat.last.stream.request) is not None:
        text = "is asked with think: null to get any text, so reasoning_effort has no effect"
        yield _Advice(f"{target} {text}", topic="think")
