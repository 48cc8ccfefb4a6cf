"""What the inspector serves, and to whom."""

import json

import pytest

from proxy.commands import stand_ins
from proxy.recording.reader import read_recording
from proxy.recording.replay import replay
from proxy.serving.inspector import history
from proxy.serving.routes import client_api
from tests.support.events import END, NOON, ROLE, TOOLS, event, text
from tests.support.sockets import CHAT, chat_body, read_until, wait_for

DATA = ["feed", "requests/1", "requests/1/recording"]


@pytest.fixture
def token(monkeypatch):
    monkeypatch.setattr(history.secrets, "token_urlsafe", lambda size: "the-token")
    return {"x-ssefix-token": "the-token"}


def listed(client, token):
    response = client.send("GET", "/_ssefix/inspector/feed", None, token).getresponse()
    feed = read_until(response, b"\n\n")
    return json.loads(feed.removeprefix(b"data: "))["rows"]


def view_of(client, token, number=1):
    wait_for(lambda: listed(client, token)[number - 1]["outcome"] != "running")
    return client.request("GET", f"/_ssefix/inspector/requests/{number}", None, token).json


def download(client, token):
    view_of(client, token)
    return client.request("GET", "/_ssefix/inspector/requests/1/recording", None, token).body


def texts(side, kind="content"):
    parts = [part for delta in side["deltas"] for part in delta["parts"]]
    return [part["text"] for part in parts if part["kind"] == kind]


def test_without_the_flag_the_address_says_how_to_turn_it_on(upstream, proxy, token):
    client = proxy(upstream(NOON), server='api_keys = ["door"]')
    assert b"--inspect" in client.request("GET", "/_ssefix/").body
    assert client.request("GET", "/_ssefix/inspector/feed", None, token).status == 404


@pytest.mark.parametrize("path", DATA)
def test_the_data_opens_only_to_the_token_and_to_no_other_origin(upstream, proxy, token, path):
    settings = 'inspect = true\napi_keys = ["door"]\ncors_origins = ["*"]'
    client = proxy(upstream(NOON), server=settings)
    client.chat(key := {"authorization": "Bearer door"})
    url, origin = f"/_ssefix/inspector/{path}", {"origin": "http://page.test"}
    for each in ({}, key, {"x-ssefix-token": "door"}):
        assert client.request("GET", url, None, each).status == 403
    allowed = client.send("GET", url, None, token | origin).getresponse()
    asking = origin | {"access-control-request-method": "GET"}
    preflight = client.request("OPTIONS", url, None, asking)
    assert allowed.status == 200 and "access-control" not in f"{allowed.headers}{preflight.headers}"
    policy = client.request("GET", "/_ssefix/").headers["content-security-policy"]
    assert "default-src 'none'" in policy


def test_keys_are_masked(upstream, proxy, token):
    server = upstream(text("sk-upstream-1") + END)
    client = proxy(server, 'api_key = "sk-upstream-1"', "inspect = true")
    client.chat(
        {"authorization": "Bearer sk-client-2"},
        messages=[{"role": "user", "content": "Mine is sk-client-2"}],
    )
    for path in DATA[1:]:
        body = client.request("GET", f"/_ssefix/inspector/{path}", None, token).body
        assert b"Mine is ***" in body and b"sk-" not in body


def test_a_large_delta_is_shown_in_the_pieces_that_the_client_got(stand_in, proxy, token):
    client = proxy(stand_in(stand_ins.llamacpp), server="inspect = true")
    deltas = client.hear().deltas
    assert texts(view_of(client, token)["response"]) == deltas


def test_a_fallback_and_a_servers_error_show_in_the_list(upstream, proxy, token):
    spare = upstream(lambda asked: asked.answer({"error": "Out of memory for sk-client-2"}, 500))
    table = f'fallback = "spare"\n[upstreams.spare]\nmodels = []\nurl = "{spare.url}"'
    client = proxy(upstream(lambda asked: asked.answer("", 503)), table, "inspect = true")
    client.request("GET", "/v1/models"), client.chat({"authorization": "Bearer sk-client-2"})
    (row,) = wait_for(lambda: [row for row in listed(client, token) if row["is_fault"]])
    assert row["number"] == 1
    assert row["failed_upstreams"] == ["main"]
    assert row["error"] == "Out of memory for ***********"


def test_what_it_keeps_has_a_cap(upstream, proxy, token, monkeypatch):
    monkeypatch.setattr(history, "MAX_BYTES", 30_000)
    client = proxy(upstream(NOON), server="inspect = true")
    for _ in range(5):
        client.chat(messages=[{"role": "user", "content": "x" * 10_000}])
    wait_for(lambda: [row["number"] for row in listed(client, token)] == [4, 5])
    assert client.request("GET", "/_ssefix/inspector/requests/1", None, token).status == 404


def test_each_change_is_marked_with_its_rule_on_both_sides(upstream, proxy, token):
    markup = ("<tool_call>", "clock", "</tool_call>")
    client = proxy(upstream(ROLE + text("So", *markup) + END), server="inspect = true")
    client.chat(tools=TOOLS)
    view = view_of(client, token)

    def marks(side):
        with_text = [delta for delta in side["deltas"] if delta["parts"]]
        return [(delta["parts"][0]["text"], delta["edited"]) for delta in with_text]

    assert marks(view["attempts"][0]["reply"]) == [
        ("So", []),
        *((each, ["text_tool_calls"]) for each in markup),
        ("stop", ["tool_calls"]),
    ]
    assert marks(view["response"]) == [
        ("So", []),
        ("clock {}", ["text_tool_calls"]),
        ("tool_calls", ["tool_calls"]),
    ]


def test_the_clients_request_is_shown_before_aliases_and_edits(upstream, proxy, token):
    table = 'aliases = { m = "real" }\nrequest.set = { seed = 7 }'
    client = proxy(upstream(NOON), table, "inspect = true")
    client.chat()
    view = view_of(client, token)
    assert json.loads(view["request"]) == chat_body()
    assert json.loads(view["attempts"][0]["request"]) == chat_body(model="real", seed=7)


def test_a_refusal_inside_a_200_and_a_mend_from_memory_are_shown(upstream, proxy, token):
    def script(asked):
        if b"developer" in asked.body:
            return asked.write(event({"error": {"message": "Unexpected message role."}}))
        return asked.write(NOON)

    client = proxy(upstream(script), server="inspect = true")
    for number in (1, 2):
        client.chat(messages=[{"role": "developer", "content": "Hi"}])
        view_of(client, token, number)
    refused, mended = view_of(client, token)["attempts"]
    assert (refused["reply"]["status"], refused["reply"]["error"]) == (
        200,
        "Unexpected message role.",
    )
    assert ("mended" in mended["reason"], mended["mends"][0]["source"]) == (True, "phrase")
    (ahead,) = view_of(client, token, 2)["attempts"]
    assert ahead["mends"][0]["source"] == "memory"


def test_the_servers_own_route_and_a_fallback_are_attempts_too(upstream, proxy, token):
    def script(asked):
        if asked.path == CHAT:
            return asked.answer({"error": "Loading"}, 503)
        return asked.answer({"detail": "Not Found"}, 404)

    table = f'fallback = "spare"\n[upstreams.spare]\nmodels = []\nurl = "{upstream(NOON).url}"'
    client = proxy(upstream(script), table, "inspect = true")
    client.request("POST", "/v1/responses", {"model": "m", "input": "When?"})
    own, chat, spare = view_of(client, token)["attempts"]
    assert (own["path"], own["reply"]["error"]) == ("/v1/responses", "Not Found")
    assert (chat["reply"]["status"], "own route" in chat["reason"]) == (503, True)
    assert (spare["upstream"], "fallback" in spare["reason"]) == ("spare", True)


def test_a_route_from_memory_is_named(stand_in, proxy, token):
    client = proxy(stand_in(stand_ins.ovai), server="inspect = true")
    for number in (1, 2):
        client.hear()
        view = view_of(client, token, number)
    (attempt,) = view["attempts"]
    assert (attempt["path"], "from memory" in attempt["reason"]) == ("/api/chat", True)


def test_a_recording_that_reached_its_limit_says_so(upstream, proxy, token, monkeypatch):
    monkeypatch.setattr(client_api, "MAX_RECORDING_BYTES", 4000)
    client = proxy(upstream(ROLE + text(*["tide"] * 100) + END), server="inspect = true")
    client.chat()
    assert view_of(client, token)["is_partial"]


def test_the_proxys_own_refusal_is_shown_in_the_words_that_the_client_got(upstream, proxy, token):
    client = proxy(upstream(NOON), 'api = "ollama"', "inspect = true")
    refusals = [client.chat(messages="Hi").message, client.chat(n=2).message]
    wait_for(lambda: [row["error"] for row in listed(client, token)] == refusals)


def test_keys_in_the_request_and_in_pieces_are_masked(upstream, proxy, token):
    server = upstream(ROLE + text("It is sk-", "cli", "ent-2.") + END)
    client = proxy(server, 'responses = "bridge"', "inspect = true")
    mcp = {
        "type": "mcp",
        "server_url": "https://mcp.test/sse?api_key=url-secret-3",
        "authorization": "mcp-secret-4",
        "headers": {"X-Team-Key": "header-secret-5"},
    }
    request = {"model": "m", "input": "When?", "stream": True, "tools": [mcp]}
    client.request("POST", "/v1/responses", request, {"authorization": "Bearer sk-client-2"})
    recording = download(client, token).decode()
    assert "secret" not in recording
    assert "ent-2" not in recording
    assert replay(read_recording(recording)).after.content == "It is ***********."


def test_a_placeholder_key_and_ordinary_names_are_left_alone(upstream, proxy, token):
    client = proxy(upstream(ROLE + text("anything") + END), server="inspect = true")
    client.chat({"authorization": "Bearer anything"}, metadata={"code": "print(1)"})
    assert texts(view_of(client, token)["response"]) == ["anything"]
    assert b"print(1)" in download(client, token)


@pytest.mark.parametrize(("cookies", "is_recorded"), [(200, True), (300, False)])
def test_a_request_with_more_cookies_than_can_be_masked_is_not_recorded(
    upstream, proxy, caplog, tmp_path, cookies, is_recorded
):
    client = proxy(upstream(NOON), server=f'record = "{tmp_path}"')
    cookie = "; ".join(f"c{number}=secret{number:04}" for number in range(cookies))
    assert client.chat({"cookie": cookie}, user="secret0199").status == 200
    client.chat(user="last")
    wait_for(lambda: any('"last"' in file.read_text() for file in tmp_path.glob("*.jsonl")))
    recordings = [file.read_text() for file in tmp_path.glob("*.jsonl")]
    assert len(recordings) == 1 + is_recorded and "secret" not in "".join(recordings)
    assert ("too many keys and cookies" in caplog.text) is not is_recorded


def test_a_key_in_reasoning_is_not_left_in_base64(upstream, proxy, token):
    server = upstream(ROLE + text("sk-client-2", key="reasoning") + END)
    client = proxy(server, 'responses = "bridge"', "inspect = true")
    earlier = {"type": "reasoning", "summary": [], "encrypted_content": "c2stY2xpZW50LTI="}
    request = {"model": "m", "input": [earlier], "include": ["reasoning.encrypted_content"]}
    response = client.request("POST", "/v1/responses", request, {"api-key": "sk-client-2"})
    recording = download(client, token)
    assert b"c2stY2xpZW50LTI" in response.body
    assert b"c2stY2xpZW50LTI" not in recording
    assert replay(read_recording(recording.decode())).after.reasoning == "*" * 11


def test_a_refusal_of_the_bridge_is_not_the_servers_error(upstream, proxy, token):
    client = proxy(upstream(lambda asked: asked.answer({}, 404)), server="inspect = true")
    client.request("POST", "/v1/messages", {"messages": [], "container": "c"})
    wait_for(lambda: [row["outcome"] for row in listed(client, token)] == ["refused"])


def test_a_key_in_the_config_is_masked_though_it_is_a_plain_word(upstream, proxy, token):
    server = upstream(ROLE + text("swordfish") + END)
    client = proxy(server, 'api_key = "swordfish"', "inspect = true")
    client.chat()
    assert b"swordfish" not in download(client, token)


def test_what_only_resembles_a_key_stays_in_the_recording(upstream, proxy, token):
    url = "https://sea.test/?keyword=spring-tide&author=admiralty-1 Why?"
    members = {
        "messages": [{"role": "user", "content": url}],
        "chat_template_kwargs": {"eos_token": "<|im_end|>"},
    }
    client = proxy(upstream(NOON), server="inspect = true")
    client.chat(**members)
    assert json.loads(view_of(client, token)["request"]) == chat_body(**members)
