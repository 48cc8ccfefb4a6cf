"""Clients of /v1/messages, with nothing set but the base URL."""

from pathlib import Path

import anthropic
import pytest

from tests.real import sdk
from tests.real.servers import ANSWER, THOUGHT
from tests.real.test_responses import printing_calls
from tests.support.sockets import ROOT

pytestmark = pytest.mark.real

HERE = Path(__file__).parent
PYTHON = [ROOT / ".cache/agents/bin/python", HERE / "agents/messages_loop.py"]
NODE = ["node", HERE / "npm/messages_loop.js"]
CLIENTS = {
    "anthropic_sdk": PYTHON,
    "pydantic_ai": PYTHON,
    "langchain": PYTHON,
    "anthropic_node": NODE,
    "ai_sdk": NODE,
}
WEATHER = [{"name": "get_weather", "input_schema": sdk.WEATHER[0]["function"]["parameters"]}]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_two_turn_tool_loop(upstream, serve, client):
    proxy = serve("--upstream", upstream(printing_calls("get_weather", {"city": "Paris"})).url)
    printed = sdk.run_client(*CLIENTS[client], client, proxy.url)
    assert printed == "Result: tide-42 in Paris\n" * 2


def final_message(target, **members):
    client = anthropic.Anthropic(base_url=target.url, api_key="any", max_retries=0, timeout=60)
    request = {"model": "m", "max_tokens": 200, "messages": [sdk.HELLO], **members}
    with client, client.messages.stream(**request, extra_body={"temperature": 0}) as stream:
        return stream.get_final_message()


def calls(message):
    return [[block.name, block.input] for block in message.content if block.type == "tool_use"]


@pytest.fixture(params=["llama.cpp", "Ollama"])
def server_of(request):
    """Gives a real server on which the named script is a model."""
    if request.param == "Ollama":
        return lambda _: request.getfixturevalue("ollama")
    return lambda script: request.getfixturevalue("llamacpp")(9222, script)


def test_a_tool_loop_with_a_call_that_the_server_leaks(server_of, behind):
    server = server_of("leak")
    proxy = behind(server)
    assert final_message(server, model="leak", tools=WEATHER).stop_reason == "end_turn"

    first = final_message(proxy, model="leak", tools=WEATHER)
    assert (calls(first), first.stop_reason) == (sdk.PARIS, "tool_use")

    result = {"type": "tool_result", "tool_use_id": first.content[-1].id, "content": "Sunny"}
    history = [
        sdk.HELLO,
        {"role": "assistant", "content": first.content},
        {"role": "user", "content": [result]},
    ]
    last = final_message(proxy, model="leak", tools=WEATHER, messages=history)
    assert (last.content[-1].text, last.stop_reason) == ("".join(ANSWER), "end_turn")

    history.append({"role": "system", "content": "Be brief."})
    second = final_message(proxy, model="leak", tools=WEATHER, messages=history)
    prompt_sizes = [
        message.usage.input_tokens + message.usage.cache_read_input_tokens
        for message in (first, second)
    ]
    assert 0 < prompt_sizes[0] < prompt_sizes[1]
    assert second.content[-1].id != first.content[-1].id


def test_thinking_and_a_token_limit(server_of, behind):
    proxy = behind(server_of("reasoning"))
    thinking, text = final_message(proxy, model="reasoning").content
    assert (thinking.thinking.strip(), text.text.strip()) == (THOUGHT, "".join(ANSWER))
    assert final_message(proxy, model="reasoning", max_tokens=10).stop_reason == "max_tokens"


def test_an_overflow_on_llamacpp(llamacpp, behind):
    proxy = behind(llamacpp(9222, "reasoning"))
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: \d+ tokens > \d+"):
        final_message(proxy, system="tide " * 20_000)
