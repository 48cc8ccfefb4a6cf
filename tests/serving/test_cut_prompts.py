"""The hint for a prompt that Ollama has cut."""

import json

import pytest

from proxy.core.servers.ollama_context import context_in
from tests.support.events import DONE, ROLE, finish, text, trailer
from tests.support.offline import sent
from tests.support.sockets import wait_for

OLLAMA = {"system_fingerprint": "fp_ollama"}
LONG = [{"role": "user", "content": "The tide turns. " * 1000}]  # 3,000 words


def ollama(prompt_tokens, context, marks=OLLAMA):
    def script(asked):
        if asked.path == "/api/ps":
            return asked.answer({"models": [{"name": "m:latest", "context_length": context}]})
        counts = trailer(prompt_tokens, 1, **marks) if prompt_tokens else ""
        return asked.write(text("Noon", **marks) + finish(**marks) + counts + DONE)

    return script


@pytest.mark.parametrize(
    ("prompt_tokens", "context", "is_cut"),
    [
        pytest.param(186, None, True, id="messages were dropped"),
        pytest.param(3500, 3500, True, id="one message fills the context"),
        pytest.param(None, 2048, True, id="no counts"),
        pytest.param(4000, 4096, False, id="it just fits"),
        pytest.param(None, 4096, False, id="no counts, and it may fit"),
        pytest.param(None, None, False, id="nothing is known"),
    ],
)
def test_the_counts_or_the_context_show_it(
    upstream, proxy, request_log, caplog, prompt_tokens, context, is_cut
):
    client = proxy(upstream(ollama(prompt_tokens, context)))
    assert client.hear(messages=LONG).content == "Noon"
    wait_for(request_log)
    assert ("hints=cut_prompt" in caplog.text) is is_cut
    assert ("OLLAMA_CONTEXT_LENGTH=32768" in caplog.text) is is_cut


@pytest.mark.parametrize(("marks", "messages"), [({}, LONG), (OLLAMA, [])])
def test_another_server_or_a_short_prompt_costs_no_request(
    upstream, proxy, request_log, caplog, marks, messages
):
    server = upstream(ollama(9, 256, marks))
    proxy(server).hear(messages=messages)
    wait_for(request_log)
    assert len(server.requests) == 1
    assert "cut_prompt" not in caplog.text


def test_truncate_reaches_ollamas_own_api():
    assert sent("ollama", truncate=False)["truncate"] is False


def test_the_log_and_the_metrics_have_the_servers_counts(upstream, proxy, request_log, caplog):
    client = proxy(upstream(ROLE + text("Noon") + finish() + trailer(9, 4) + DONE))
    client.hear()
    wait_for(request_log)
    assert "prompt_tokens=9 completion_tokens=4" in caplog.text
    metrics = client.request("GET", "/_ssefix/metrics").body.decode()
    assert 'ssefix_tokens_total{kind="prompt",upstream="main"} 9.0' in metrics


@pytest.mark.parametrize(("loaded", "context"), [(["first"], 4096), (["first", "other"], None)])
def test_a_copy_of_a_model_runs_under_another_name(loaded, context):
    models = [{"name": name, "context_length": 4096} for name in loaded]
    assert context_in(json.dumps({"models": models}).encode(), "copy") == context
