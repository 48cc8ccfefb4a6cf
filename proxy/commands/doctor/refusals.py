"""Probes for refusals.

Each request has several shapes that servers refuse, and is mended as the proxy would mend it.
"""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from proxy.commands.doctor import evidence
from proxy.commands.doctor.findings import CURED_BY_DEFAULT, Diagnosis, Verdict
from proxy.core.decode.error_kinds import has_known_cause
from proxy.core.mends import MENDS
from proxy.core.mends.mended import MendSource
from proxy.core.mends.mender import Mender
from proxy.core.model.failure import Failure
from proxy.core.model.request import ChatRequest
from proxy.core.servers.policy import Policy
from proxy.core.text.jsonio import Json
from proxy.recording.exchange import Exchange

_CITY = {"type": "string", "pattern": "[A-Z]", "maxLength": 10000}
_TOOL = {
    "name": "get_weather",
    "description": "Weather",
    "parameters": {"type": "object", "properties": {"city": _CITY}},
}
_CUT_CALL = {
    "id": "call_1",
    "type": "function",
    "function": {"name": "get_weather", "arguments": '{"city": "Par'},
}
# A server is right to refuse a cut call, though clients do send one back.
_FOR_FAULTS_OF_CLIENTS = ("history_arguments",)

REQUESTS: dict[str, Json] = {
    "roles and fields": {
        "messages": [
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": "Hello."},
            {"role": "assistant", "content": [{"type": "text", "text": "Hello."}]},
            {"role": "system", "content": "Answer in English."},
            {"role": "user", "content": "What is a harbour?"},
        ],
        "max_completion_tokens": 16,
        "store": False,
        "tools": [],
    },
    "tool history": {
        "messages": [
            {"role": "user", "content": "What is the weather in Paris?"},
            {"role": "assistant", "content": None, "tool_calls": [_CUT_CALL]},
            {"role": "tool", "tool_call_id": "call_1", "content": "Sunny"},
        ],
        "max_tokens": 100,
        "tools": [{"type": "function", "function": _TOOL}],
    },
}

_Ask: TypeAlias = Callable[[str, Json], Awaitable[Exchange]]  # takes a topic and a request's body


async def probe_refusals(model: str, ask: _Ask) -> Diagnosis:
    diagnosis = Diagnosis()
    for topic, body in REQUESTS.items():
        request = ChatRequest({"model": model, "stream": False, "temperature": 0, **body})
        await _ask_until_accepted(ask, topic, request, diagnosis)
    for finding in diagnosis.findings.values():
        finding.verdict = Verdict.CURED  # the mended request was accepted
    return diagnosis


def default_mender(request: ChatRequest) -> Mender:
    return Mender(request, Policy().allowed_mends, {})


def add_mend_finding(diagnosis: Diagnosis, mend: str, probe: str, refusal: Failure) -> None:
    if mend in _FOR_FAULTS_OF_CLIENTS:
        diagnosis.routine.add(mend)
        return
    symptom = f"The server refuses an ordinary request. This mend: {MENDS[mend].summary()}"
    diagnosis.add(mend, symptom, probe, [_quote(refusal)], CURED_BY_DEFAULT)


async def _ask_until_accepted(
    ask: _Ask, topic: str, request: ChatRequest, diagnosis: Diagnosis
) -> None:
    """The mends become findings only if the server accepts the request in the end."""
    mender = default_mender(request)
    refusal_by_mend: dict[str, Failure] = {}
    while True:
        exchange = await ask(topic, mender.request.body)
        refusal = exchange.as_received().failure
        if refusal is None:
            break
        if not mender.mend_for(refusal) and (has_known_cause(refusal) or not mender.guess()):
            message = evidence.excerpt(refusal.message)
            diagnosis.add_unknown(topic, f"no mend fits its status {refusal.status}: {message}")
            return
        for mend in mender.applied:
            refusal_by_mend.setdefault(mend, refusal)

    guessed = []
    for mend, source in mender.applied.items():
        if source is MendSource.GUESS:
            guessed.append(mend)
        else:
            add_mend_finding(diagnosis, mend, topic, refusal_by_mend[mend])
    if guessed:
        symptom = (
            "The server refuses an ordinary request in words that no mend knows. It takes it after"
            f" these guesses, not all of which may be needed: {', '.join(guessed)}."
        )
        quote = _quote(refusal_by_mend[guessed[0]])
        diagnosis.add("guessed_mends", symptom, topic, [quote], CURED_BY_DEFAULT)


def _quote(refusal: Failure) -> str:
    return f"{refusal.status}: {evidence.line(refusal.message)}"
