import openai
import pytest

from tests.real import sdk
from tests.real.servers import ANSWER, THOUGHT
from tests.support.sockets import wait_for

pytestmark = pytest.mark.real

APIS = ['api = "openai"', 'api = "ollama"']


def roles(target):
    return [
        c.choices[0].delta.role
        for c in sdk.chunks(target, model="reasoning")
        if c.choices[0].delta.role
    ]


def test_asked_directly_the_role_is_repeated_and_the_sdk_adds_it_up(ollama):
    assert len(roles(ollama)) > 1
    assert sdk.final(ollama, model="reasoning").message.role.startswith("assistantassistant")


@pytest.mark.parametrize("api", APIS)
def test_through_the_proxy_the_message_is_right(ollama, behind, api):
    proxy = behind(ollama, api)
    assert (roles(proxy), sdk.deltas(proxy, model="reasoning")) == (["assistant"], ANSWER)
    whole = sdk.completions(proxy).create(**sdk.request(model="reasoning")).choices[0]
    for message in (sdk.final(proxy, model="reasoning").message, whole.message):
        assert message.role == "assistant"
        assert message.content == "".join(ANSWER)
        assert message.reasoning == THOUGHT


@pytest.mark.parametrize("api", APIS)
def test_limits_stops_and_usage_apply(ollama, behind, api):
    proxy = behind(ollama, api)
    options = {"include_usage": True}
    *_, last, usage = sdk.chunks(proxy, model="reasoning", max_tokens=10, stream_options=options)
    assert (last.choices[0].finish_reason, usage.usage.completion_tokens) == ("length", 10)
    assert "".join(sdk.deltas(proxy, model="reasoning", stop=[" can"])) == "Hello! How"


@pytest.mark.parametrize("api", APIS)
def test_an_unknown_model_keeps_its_404(ollama, behind, api):
    response = behind(ollama, api).chat(model="absent")
    assert response.status == 404 and "not found" in response.message


@pytest.mark.parametrize("api", ["", APIS[1]])
def test_a_leaked_call_runs_and_the_sdk_finishes_its_tool_loop(ollama, behind, api):
    request = {"model": "leak", "tools": sdk.WEATHER}
    leaked = sdk.final(ollama, **request).message
    assert leaked.content.startswith("<|tool_call>call:get_weather") and not leaked.tool_calls

    proxy, messages, made = behind(ollama, api), [sdk.HELLO], []
    choice = sdk.final(proxy, messages=messages, **request)
    while choice.finish_reason == "tool_calls" and not made:
        made += sdk.calls(choice)
        messages += [
            choice.message,
            {"role": "tool", "tool_call_id": choice.message.tool_calls[0].id, "content": "Sun"},
        ]
        choice = sdk.final(proxy, messages=messages, **request)
    assert made == sdk.PARIS
    assert choice.message.content == "".join(ANSWER)
    assert choice.finish_reason == "stop"


def test_an_effort_that_ollama_does_not_know_is_mended(ollama, behind):
    assert ollama.chat(model="reasoning", reasoning_effort="xhigh").status == 400
    assert sdk.deltas(behind(ollama), model="reasoning", reasoning_effort="xhigh") == ANSWER


@pytest.mark.parametrize("api", APIS)
def test_a_model_that_takes_neither_tools_nor_an_effort_calls_a_tool(ollama, behind, api):
    request = {"model": "plain", "tools": sdk.WEATHER, "reasoning_effort": "high"}
    with pytest.raises(openai.BadRequestError, match="does not support tools"):
        sdk.final(ollama, model="plain", tools=sdk.WEATHER)
    with pytest.raises(openai.BadRequestError, match="does not support thinking"):
        sdk.final(ollama, model="plain", reasoning_effort="high")

    proxy = behind(ollama, api)
    assert sdk.calls(sdk.final(proxy, **request)) == sdk.PARIS
    wait_for(lambda: "outcome=ok" in proxy.log())  # the request's own line is its last
    assert "second best" in proxy.log()
    assert "reasoning_effort:phrase" in proxy.log()


LONG = [{"role": "user", "content": "The tide turns at noon. " * 1500}]


@pytest.mark.parametrize("members", [{}, {"stream_options": {"include_usage": True}}])
@pytest.mark.parametrize("api", APIS)
def test_a_cut_prompt_has_its_cure_in_the_log(ollama, behind, api, members):
    proxy = behind(ollama, api)
    sdk.chunks(proxy, model="reasoning", **members)
    wait_for(lambda: "outcome=ok" in proxy.log())
    assert "condition=tidied" in proxy.log() or "condition=clean" in proxy.log()

    sdk.chunks(proxy, model="reasoning", messages=LONG, **members)
    wait_for(lambda: "hints=cut_prompt" in proxy.log())
    assert "OLLAMA_CONTEXT_LENGTH=32768" in proxy.log()


def test_without_truncation_an_agent_gets_an_overflow(ollama, behind):
    proxy = behind(ollama, 'api = "ollama"\nrequest.set.truncate = false')
    response = proxy.chat(model="reasoning", messages=LONG)
    assert (response.status, response.json["error"]["code"]) == (400, "context_length_exceeded")
