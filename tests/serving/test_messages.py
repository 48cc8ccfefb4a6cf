"""Where a request for /v1/messages goes."""

import json

import pytest

from tests.support.events import NOON
from tests.support.messages import QUESTION, read_events
from tests.support.sockets import CHAT, free_port, ssefix, wait_for

pytestmark = pytest.mark.relay

PATH = "/v1/messages"
ASK = {"model": "m", "max_tokens": 99, "messages": [QUESTION], "stream": True}
NATIVE = 'event: message_stop\ndata: {"own": true}\n\n'
BRIDGE = 'messages = "bridge"'


def chat_only(asked):
    if asked.path == CHAT:
        return asked.write(NOON)
    return asked.answer({"detail": "Not Found"}, 404)


def with_own_route(asked):
    if asked.path.startswith(PATH):
        return asked.write(NATIVE)
    return chat_only(asked)


def posts(server):
    return [seen.path for seen in server.requests if seen.method == "POST"]


def answer(response):
    (block,) = read_events(response.body)["content"]
    return block["text"]


@pytest.mark.parametrize("path", [PATH, "/messages", "/v1/v1/messages"])
def test_a_missing_route_is_found_out_once(upstream, proxy, path):
    server = upstream(chat_only)
    client = proxy(server)
    assert [answer(client.request("POST", path, ASK)) for _ in range(2)] == ["Noon"] * 2
    assert posts(server)[1:] == [CHAT, CHAT]


def test_another_servers_own_route_passes_through(upstream, proxy):
    server = upstream(with_own_route)
    sent = b'{"model":  "m", "container": "c"}'
    headers = {"x-api-key": "sk-1", "anthropic-version": "2023-06-01"}
    response = proxy(server).request("POST", f"{PATH}?beta=true", sent, headers)
    seen = server.requests[-1]
    assert (response.body, seen.path, seen.body) == (NATIVE.encode(), f"{PATH}?beta=true", sent)
    assert {name: seen.headers[name] for name in headers} == headers


def test_the_key_becomes_the_bearer_token_on_the_chat_route(upstream, proxy):
    server = upstream(chat_only)
    headers = {"x-api-key": "sk-1", "anthropic-version": "2023-06-01"}
    proxy(server, BRIDGE).request("POST", f"{PATH}?beta=true", ASK, headers)
    (seen,) = server.requests
    assert (seen.path, seen.headers["authorization"]) == (CHAT, "Bearer sk-1")
    assert not any(name in seen.headers for name in headers)


def test_the_proxys_own_key_stays_with_it_and_its_refusal_has_anthropics_form(upstream, proxy):
    server = upstream(chat_only)
    client = proxy(server, BRIDGE, 'api_keys = ["sk-proxy"]')
    refusal = client.request("POST", PATH, ASK, {"x-api-key": "sk-other"}).json
    assert (refusal["type"], refusal["error"]["type"]) == ("error", "authentication_error")
    assert answer(client.request("POST", PATH, ASK, {"x-api-key": "sk-proxy"})) == "Noon"
    assert "sk-proxy" not in str(server.requests[-1].headers)


def test_tokens_are_counted_by_the_server_or_not_at_all(upstream, proxy):
    server = upstream(chat_only)
    response = proxy(server, BRIDGE).request("POST", f"{PATH}/count_tokens", ASK)
    assert (response.status, posts(server)) == (404, [f"{PATH}/count_tokens"])


@pytest.mark.parametrize("size", [20_000, 200_000])
def test_a_body_over_the_limit_still_reaches_the_servers_own_route(upstream, proxy, size):
    server = upstream(with_own_route)
    limit = f"[limits]\nmax_request_bytes = {size // 2}"
    large = ASK | {"system": "x" * size}
    assert proxy(server, limit).request("POST", PATH, large).body == NATIVE.encode()
    refusal = proxy(server, f"{BRIDGE}\n{limit}").request("POST", PATH, large)
    assert (refusal.status, refusal.json["error"]["type"]) == (413, "request_too_large")


@pytest.mark.parametrize("size", [50_000, 900_000])
def test_a_body_in_chunks_arrives_whole_on_either_side_of_the_limit(upstream, proxy, size):
    server = upstream(with_own_route)
    client = proxy(server, "[limits]\nmax_request_bytes = 100_000")
    body = json.dumps(ASK | {"system": "x" * size}).encode()
    chunks = (body[start : start + 10_000] for start in range(0, len(body), 10_000))
    response = client.request("POST", PATH, chunks, {"content-type": "application/json"})
    assert (response.body, server.requests[-1].body) == (NATIVE.encode(), body)


@pytest.mark.parametrize("mode", ["auto", "bridge"])
def test_the_fallback_takes_over(upstream, proxy, mode):
    table = f'messages = "{mode}"\nfallback = "spare"\n'
    table += f'[upstreams.spare]\nmodels = []\nurl = "{upstream(chat_only).url}"'
    client = proxy(f"http://127.0.0.1:{free_port()}", table)
    assert answer(client.request("POST", PATH, ASK)) == "Noon"


def test_a_refusal_is_mended(upstream, proxy):
    def script(asked):
        if "stream_options" in asked.json:
            return asked.answer({"error": {"message": "Unknown parameter: 'stream_options'"}}, 400)
        return asked.write(NOON)

    client = proxy(upstream(script), BRIDGE)
    assert answer(client.request("POST", PATH, ASK)) == "Noon"


def test_a_request_is_logged_counted_and_recorded_and_replays_alike(upstream, serve, tmp_path):
    folder = tmp_path / "recordings"
    client = serve(
        "--upstream", upstream(chat_only).url, "--messages", "bridge", "--record", folder
    )
    live = client.request("POST", PATH, ASK).body

    wait_for(lambda: PATH in client.log())
    metrics = client.request("GET", "/_ssefix/metrics").body.decode()
    assert 'outcome="ok"' in metrics
    (recording,) = wait_for(lambda: list(folder.glob("*.jsonl")))
    assert ssefix("replay", "--raw", recording).stdout == live


def test_a_server_that_reads_only_a_bearer_token_is_bridged(upstream, proxy):
    def script(asked):
        if asked.headers["authorization"] != "Bearer sk-1":
            return asked.answer({"error": "Unauthorized"}, 401)
        return chat_only(asked)

    client = proxy(upstream(script))
    assert answer(client.request("POST", PATH, ASK, {"x-api-key": "sk-1"})) == "Noon"
    assert client.request("POST", PATH, ASK, {"x-api-key": "sk-2"}).status == 401
