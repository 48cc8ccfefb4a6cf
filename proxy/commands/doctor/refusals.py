"""Probes for refusals. Each request has several shapes that servers refuse, and is mended as the proxy would."""

from collections.abc import Awaitable, Callable

from proxy.commands.display import shortened
from proxy.commands.doctor.findings import Diagnosis, Finding
from proxy.core.mends import MENDS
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


async def probe_refusals(model: str, ask: Callable[[str, Json], Awaitable[Exchange]]) -> Diagnosis:
    diagnosis = Diagnosis()
    for topic, body in REQUESTS.items():
        request = ChatRequest({"model": model, "stream": False, "temperature": 0, **body})
        mender, findings = Mender(request, Policy().allowed_mends, {}), dict[str, Finding]()
        while (
            failure := (await ask(topic, mender.request.body)).as_received().failure
        ) and mender.mend_for(failure):
            for name in mender.applied:
                findings.setdefault(name, mend_finding(name, topic, failure))
        if failure:
            said = shortened(failure.message, 200)
            diagnosis.could_not_tell.append(
                f"{topic}: no mend fits its status {failure.status}: {said}"
            )
            continue
        for finding in findings.values():
            finding.cured = True
            diagnosis.add(finding)
    return diagnosis


def mend_finding(name: str, probe: str, refusal: Failure) -> Finding:
    symptom = f"The server refuses an ordinary request. This mend: {MENDS[name].summary()}".replace(
        "`", ""
    )
    return Finding(name, symptom, probe, [f"{refusal.status}: {shortened(refusal.message, 300)}"])
