"""Clients of /v1/responses, with nothing set but the base URL."""

import json
from pathlib import Path

import openai
import pytest

from tests.real import sdk
from tests.real.servers import ANSWER, THOUGHT
from tests.support.events import END, ROLE, completion, cut_into, text
from tests.support.sockets import CHAT, ROOT

pytestmark = pytest.mark.real

HERE = Path(__file__).parent
PYTHON = [ROOT / ".cache/agents/bin/python", HERE / "agents/loop.py"]
NODE = ["node", HERE / "npm/loop.js"]
CLIENTS = {
    "openai_sdk": PYTHON,
    "agents_sdk": PYTHON,
    "pydantic_ai": PYTHON,
    "openai_node": NODE,
    "ai_sdk": NODE,
}
WEATHER = [{"type": "function", **sdk.WEATHER[0]["function"]}]
CODEX_CONFIG = """
model_provider = "ssefix"
model_providers.ssefix = {{ name = "ssefix", base_url = "{url}/v1" }}
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
"""


def printing_calls(name, arguments):
    """A stand-in that has only the chat route, and no parser for its model's calls."""

    def script(asked):
        if asked.path != CHAT:
            return asked.answer("<h1>Not Found</h1>", 404)
        *_, turn, last = [None, *asked.json["messages"]]
        printed = json.dumps({"name": name, "arguments": arguments})
        said = f"Let me look.<tool_call>{printed}</tool_call>"
        if last["role"] == "tool":
            if turn["content"].endswith("Let me look."):
                said = f"Result: {last['content']}"
            else:
                said = "My words were lost."
        if not asked.json["stream"]:
            return asked.answer(completion({"reasoning_content": "Hm.", "content": said}))
        body = ROLE + text("Hm", ".", key="reasoning_content") + text(*cut_into(said, 4)) + END
        return asked.write(body)

    return script


@pytest.mark.parametrize("client", CLIENTS)
def test_a_two_turn_tool_loop(upstream, serve, client):
    proxy = serve("--upstream", upstream(printing_calls("get_weather", {"city": "Paris"})).url)
    printed = sdk.run_client(*CLIENTS[client], client, f"{proxy.url}/v1")
    assert printed == "Result: tide-42 in Paris\n" * 2


def codex(proxy, folder, model):
    (folder / "home").mkdir()
    (folder / "home/config.toml").write_text(CODEX_CONFIG.format(url=proxy.url))
    line = [
        HERE / "npm/node_modules/.bin/codex",
        "exec",
        "--ephemeral",
        "--skip-git-repo-check",
        "-m",
        model,
    ]
    return sdk.run_client(
        *line, "--sandbox", "workspace-write", "-C", folder, "Go", CODEX_HOME=str(folder / "home")
    )


def test_codex_runs_a_command(upstream, serve, tmp_path):
    server = upstream(printing_calls("exec_command", {"cmd": "echo tide-$((6*7))"}))
    proxy = serve("--upstream", server.url)
    assert "tide-42" in codex(proxy, tmp_path, "local")


def test_codex_applies_a_patch_through_its_custom_tool(upstream, serve, tmp_path):
    patch = "*** Begin Patch\n*** Add File: tide.txt\n+noon\n*** End Patch\n"
    proxy = serve("--upstream", upstream(printing_calls("apply_patch", {"input": patch})).url)
    assert "Result:" in codex(proxy, tmp_path, "gpt-5.5")
    assert (tmp_path / "tide.txt").read_text() == "noon\n"


def last_response(proxy, **members):
    client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="any", max_retries=0, timeout=60)
    responses = client.responses
    request = {"model": "m", "input": "Hello", "temperature": 0, **members}
    with responses.stream(**request) as stream:
        return list(stream)[-1].response


def calls(response):
    return [
        [item.name, json.loads(item.arguments)]
        for item in response.output
        if item.type == "function_call"
    ]


def test_granite_on_6441(llamacpp, behind):
    response = last_response(behind(llamacpp(6441, "granite")))
    assert (response.output[0].summary[0].text, response.output_text) == (THOUGHT, "".join(ANSWER))


def test_two_calls_on_9222(llamacpp, behind):
    proxy = behind(llamacpp(9222, "two-tools"))
    response = last_response(proxy, tools=WEATHER, parallel_tool_calls=True)
    assert calls(response) == [*sdk.PARIS, ["get_weather", {"city": "Hull"}]]
    assert response.usage.output_tokens


def test_text_and_then_a_call_and_a_token_limit_on_ollama(ollama, behind):
    proxy = behind(ollama)
    response = last_response(proxy, model="text-then-tool", tools=WEATHER)
    assert response.output_text == "Let me look."
    assert calls(response) == sdk.PARIS
    assert response.status == "completed"
    response = last_response(proxy, model="reasoning", max_output_tokens=10)
    assert response.status == "incomplete"
    assert response.incomplete_details.reason == "max_output_tokens"
    assert "".join(ANSWER).startswith(response.output_text) and response.output_text
