"""What the inspector serves, and to whom."""

import json

import pytest

from proxy.commands import stand_ins
from proxy.recording.comparison import compare
from proxy.recording.exchange import Exchange
from proxy.serving.inspector import history
from tests.support.events import END, NOON, TOOLS, chunk, text
from tests.support.offline import chat_request, reply
from tests.support.sockets import read_until, wait_for

DATA = ["feed", "requests/1", "requests/1/recording"]


@pytest.fixture
def token(monkeypatch):
    monkeypatch.setattr(history.secrets, "token_urlsafe", lambda size: "the-token")
    return {"x-ssefix-token": "the-token"}


def listed(client, token):
    response = client.send("GET", "/_ssefix/inspector/feed", None, token).getresponse()
    feed = read_until(response, b"\n\n")
    return json.loads(feed.removeprefix(b"data: "))["rows"]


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
    after = client.request("GET", "/_ssefix/inspector/requests/1", None, token).json["after"]
    assert [text for _, parts, *_ in after for kind, text in parts if kind == "content"] == deltas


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
    monkeypatch.setattr(history, "MAX_BYTES", 25_000)
    client = proxy(upstream(NOON), server="inspect = true")
    for _ in range(5):
        client.chat(messages=[{"role": "user", "content": "x" * 10_000}])
    wait_for(lambda: [row["number"] for row in listed(client, token)] == [4, 5])
    assert client.request("GET", "/_ssefix/inspector/requests/1", None, token).status == 404


def test_each_change_is_marked_with_its_rule_on_both_sides():
    said = "".join(
        chunk({"role": "assistant", "content": each})
        for each in ("So", "<tool_call>", "clock", "</tool_call>")
    )
    view = compare(Exchange(chat_request(tools=TOOLS), [reply(said + END)]))
    marks = {
        side: [(parts[0][1], edited) for _, parts, edited, *_ in view[side] if parts]
        for side in ("before", "after")
    }
    assert marks["before"] == [
        ("So", []),
        *((each, ["text_tool_calls"]) for each in ("<tool_call>", "clock", "</tool_call>")),
        ("stop", ["tool_calls"]),
    ]
    assert marks["after"] == [
        ("So", []),
        ("clock {}", ["text_tool_calls"]),
        ("tool_calls", ["tool_calls"]),
    ]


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
