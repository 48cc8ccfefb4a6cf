"""Agents' tool loops, and the npm clients."""

import pytest

from proxy.commands import stand_ins
from tests.real import sdk
from tests.real.servers import ANSWER

pytestmark = pytest.mark.real


@pytest.fixture(params=["llama.cpp 9222", "Ollama /v1", "Ollama /api/chat"])
def tool_caller(request, llamacpp, behind):
    if request.param.startswith("llama"):
        return behind(llamacpp(9222, "tool"))
    server = request.getfixturevalue("ollama")
    return behind(server, 'api = "ollama"' if "api" in request.param else "")


def test_a_two_turn_tool_loop(tool_caller):
    """A puppet always says the same, so the prompt's length shows that the result reached it."""

    def second_turn(result):
        reply = {"role": "tool", "tool_call_id": first.message.tool_calls[0].id, "content": result}
        members = {"model": "tool", "tools": sdk.WEATHER, "messages": [sdk.HELLO, said, reply]}
        assert sdk.calls(sdk.final(tool_caller, **members)) == sdk.PARIS
        chunks = sdk.chunks(tool_caller, stream_options={"include_usage": True}, **members)
        return chunks[-1].usage.prompt_tokens

    first = sdk.final(tool_caller, model="tool", tools=sdk.WEATHER)
    assert sdk.calls(first) == sdk.PARIS
    assert first.finish_reason == "tool_calls"
    assert first.message.role == "assistant"
    said = first.message.model_dump(exclude_none=True)
    assert second_turn("rain" + "!" * 50) == second_turn("rain") + 50


def test_the_npm_clients_read_tool_calls(tool_caller):
    expected = {"text": "", "calls": sdk.PARIS}
    read = sdk.read_with_npm(tool_caller, model="tool", tools=sdk.WEATHER)
    assert read == {"openai": expected, "ai": expected}


@pytest.mark.parametrize("table", ["", 'profile = "granite"'])
def test_the_npm_clients_read_the_repaired_granite_stream(llamacpp, behind, table):
    expected = {"text": "".join(ANSWER), "calls": []}
    read = sdk.read_with_npm(behind(llamacpp(6441, "granite"), table))
    assert read == {"openai": expected, "ai": expected}


def test_the_npm_clients_read_a_call_that_was_text(llamacpp, behind):
    proxy = behind(llamacpp(9222, "tool"), 'api = "llamacpp-raw"\nrules.text_tool_calls = true')
    expected = {"text": "", "calls": sdk.PARIS}
    assert sdk.read_with_npm(proxy, tools=sdk.WEATHER) == {"openai": expected, "ai": expected}


@pytest.mark.parametrize("make", [stand_ins.localai, stand_ins.ovai])
def test_the_npm_clients_read_the_repaired_stand_ins(stand_in, serve, make):
    expected = {"text": "".join(stand_ins.ANSWER), "calls": []}
    read = sdk.read_with_npm(serve("--upstream", stand_in(make)))
    assert read == {"openai": expected, "ai": expected}
