"""A chat request over real sockets, from the client's side."""

import gzip
import json
import threading

import openai
import pytest

from proxy.commands import stand_ins
from tests.support.events import (
    DONE,
    END,
    NOON,
    ROLE,
    TOOLS,
    chunk,
    completion,
    finish,
    text,
    trailer,
)
from tests.support.sockets import CHAT, PATIENCE, chat_body, free_port, read_until, ssefix, wait_for
from tests.support.strict_client import Heard

pytestmark = pytest.mark.relay

ANSWER = "".join(stand_ins.ANSWER)


def test_a_healthy_exchange_passes_byte_for_byte_both_ways(upstream, proxy):
    def script(asked):
        for each in (ROLE, text("a"), text("\u2028é"), text("c"), END):
            asked.write(each)

    server = upstream(script)
    body = b'{ "model":"m",  "stream":true, "messages":[], "seed": 123456789012345678901234567890 }'
    response = proxy(server).request("POST", CHAT, body)
    assert response.body == (ROLE + text("a", "\u2028é", "c") + END).encode()
    assert server.requests[0].body == body
    assert response.headers["content-type"].startswith("text/event-stream")
    assert response.headers["x-accel-buffering"] == "no"


def test_a_healthy_unstreamed_reply_passes_byte_for_byte(upstream, proxy):
    body = completion({"content": "High tide is at noon."}, vendor={"a": 1.50})
    client = proxy(upstream(lambda asked: asked.answer(body)))
    assert client.chat(stream=False).body == body.encode()


def test_an_unstreamed_reply_gets_the_same_repairs(upstream, proxy):
    body = completion({"content": "<think>Hm.</think>Noon."})
    server = upstream(lambda asked: asked.answer(body))
    response = proxy(server, "rules.think_tags = true").chat(stream=False)
    message = response.json["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == ("Hm.", "Noon.")


def test_an_unstreamed_answer_is_not_lost_to_its_finish_reason(upstream, proxy):
    def script(asked):
        asked.answer(completion({"content": "No"}, asked.json["model"]))

    client = proxy(upstream(script))
    response = client.chat(stream=False, model="unheard_of")
    assert response.body == completion({"content": "No"}, "unheard_of").encode()
    failed = client.chat(stream=False, model="abort")
    assert failed.status == 502
    assert failed.json["error"]["partial"]["choices"][0]["message"]["content"] == "No"


def test_a_route_that_the_upstream_lacks_is_named(upstream, proxy):
    server = upstream(lambda asked: asked.answer("404 page not found", 404))
    response = proxy(server, 'api = "llamacpp-raw"').chat()
    assert response.status == 404
    assert "has no route /apply-template; check its url and api" in response.message


def test_each_token_is_forwarded_before_the_next_exists(upstream, proxy):
    heard = threading.Semaphore(0)

    def in_lockstep(asked):
        asked.write(ROLE)
        for number in range(5):
            asked.write(text(f"t{number} "))
            heard.acquire(timeout=2 * PATIENCE)
        asked.write(END)

    rules = "rules = { think_tags = true, text_tool_calls = true, harmony = true }"
    response = proxy(upstream(in_lockstep), rules).open(tools=TOOLS).getresponse()
    for number in range(5):
        read_until(response, b"t%d" % number)
        heard.release()
    assert response.read().endswith(DONE.encode())


@pytest.mark.parametrize("make", [stand_ins.localai, stand_ins.llamacpp, stand_ins.ovai])
def test_the_sdk_gets_the_answer_from_each_faulty_stand_in_with_no_config(stand_in, proxy, make):
    def ask(url):
        sdk = openai.OpenAI(base_url=f"{url}/v1", api_key="any")
        stream = sdk.chat.completions.create(**chat_body())
        return [
            each.choices[0].delta.content
            for each in stream
            if each.choices and each.choices[0].delta.content
        ]

    url = stand_in(make)
    assert "".join(ask(url)) != ANSWER
    deltas = ask(proxy(url).url)
    assert "".join(deltas) == ANSWER and len(deltas) >= 9


@pytest.mark.parametrize(
    "path", ["/chat/completions", "/v1/chat/completions/", "/engines/a/chat/completions"]
)
def test_any_post_to_chat_completions_is_repaired_whatever_its_content_type(upstream, proxy, path):
    form = {"content-type": "application/x-www-form-urlencoded"}
    client = proxy(upstream(text("Noon") + END))
    response = client.request("POST", path, json.dumps(chat_body()), form)
    assert Heard(response.body).content == "Noon"


def test_compressed_bodies_are_read_both_ways(upstream, proxy):
    def script(asked):
        asked.answer(gzip.compress(NOON.encode()), headers={"content-encoding": "gzip"})

    server = upstream(script)
    body = json.dumps(chat_body()).encode()
    packed = gzip.compress(body)
    response = proxy(server).request("POST", CHAT, packed, {"content-encoding": "gzip"})
    assert (response.body, response.headers["content-encoding"]) == (NOON.encode(), None)
    assert (server.requests[0].body, server.requests[0].headers["content-encoding"]) == (body, None)


def test_requests_are_rewritten_as_configured(upstream, proxy):
    server = upstream(NOON)
    table = """aliases = { m = "real" }
        headers = { x-team = "search" }
        request.drop = ["store"]
        request.default = { temperature = 0.7, seed = 1 }
        request.set = { top_p = 0.5 }"""
    proxy(server, table).hear(store=True, seed=2, top_p=1)
    assert server.requests[0].json == chat_body(model="real", seed=2, temperature=0.7, top_p=0.5)
    assert server.requests[0].headers["x-team"] == "search"


def test_the_off_profile_passes_a_broken_stream_as_it_is(upstream, proxy):
    broken = b"data:{not json\r\n\xff"
    assert proxy(upstream(broken), 'profile = "off"').chat().body == broken


@pytest.mark.parametrize("stream", [True, False])
def test_an_upstream_error_keeps_its_status_message_and_headers(upstream, proxy, stream):
    server = upstream(lambda asked: asked.answer({"error": "slow down"}, 429, {"retry-after": "7"}))
    response = proxy(server).chat(stream=stream)
    assert response.status == 429
    assert response.message == "slow down"
    assert response.headers["retry-after"] == "7"


def test_an_unreachable_upstream_is_a_502_that_names_it_and_the_cause(proxy):
    url = f"http://127.0.0.1:{free_port()}"
    response = proxy(url).chat()
    assert response.status == 502
    assert response.message == f"cannot reach upstream 'main' ({url}/v1): connection refused"


def test_a_redirect_is_not_followed_and_says_what_to_do(upstream, proxy):
    elsewhere = upstream(NOON)
    server = upstream(lambda asked: asked.answer("", 307, {"location": elsewhere.url + CHAT}))
    response = proxy(server).chat()
    assert response.status == 502 and elsewhere.url in response.message and not elsewhere.requests


def test_a_cut_stream_gives_its_held_text_and_then_an_error(upstream, proxy):
    server = upstream(lambda asked: (asked.write(ROLE + text("<thi")), asked.cut()))
    heard = proxy(server, "rules.think_tags = true").hear()
    assert (heard.content, heard.finish, heard.error["code"]) == ("<thi", None, "stream_cut")


def test_a_stream_cut_right_after_its_finish_is_whole(upstream, proxy):
    def script(asked):
        asked.write(ROLE + text(*"x" * 300) + finish())
        asked.cut()

    client = proxy(upstream(script))
    for heard in (client.hear() for _ in range(20)):
        assert (heard.content, heard.finish, heard.error) == ("x" * 300, "stop", None)


def test_silence_after_the_finish_ends_the_stream(upstream, proxy, monkeypatch):
    monkeypatch.setattr("proxy.core.session.repairer.SILENCE_AFTER_FINISH_SECONDS", 0.05)

    def script(asked):
        asked.write(ROLE + text("Noon") + finish() + trailer(3, 1))
        asked.hang()

    server = upstream(script)
    heard = proxy(server).hear()
    assert (heard.finish, heard.usage["total_tokens"], heard.error) == ("stop", 4, None)
    wait_for(lambda: server.closed_by_proxy)


def test_a_rule_that_raises_ends_only_its_own_stream(upstream, proxy, monkeypatch, caplog):
    def feed(self, chunk):
        raise RuntimeError("secret " + "prompt")

    client = proxy(upstream(NOON))
    with monkeypatch.context() as patch:
        patch.setattr("proxy.core.rules.structure.role.Role.feed", feed)
        response = client.chat()
    assert response.status == 500 and "secret" not in response.message
    assert client.hear().content == "Noon"


def test_two_recoveries_keep_the_route_and_name_the_setting(upstream, proxy, caplog):
    def empty_when_streamed(asked):
        if asked.path != CHAT:
            asked.answer("404 page not found", 404)
        elif asked.json["stream"]:
            asked.write(ROLE + text("", "", "") + END)
        else:
            asked.answer(completion({"content": "Noon"}))

    client = proxy(server := upstream(empty_when_streamed))
    assert [client.hear().content for _ in range(2)] == ["Noon", "Noon"]
    server.requests.clear()
    assert client.hear().content == "Noon"
    assert [seen.json["stream"] for seen in server.requests] == [False]
    assert caplog.text.count('api = "openai-unstreamed" makes it permanent') == 1


def test_ovai_is_remembered_and_its_unstreamed_requests_stay_as_they_are(
    stand_in, proxy, request_log, caplog
):
    client = proxy(stand_in(stand_ins.ovai))
    assert [client.hear(reasoning_effort="high").content for _ in range(2)] == [ANSWER, ANSWER]
    assert client.chat(stream=False).json["choices"][0]["message"]["content"] == ANSWER
    log = wait_for(lambda: len(request_log()) == 3 and request_log())
    attempts = [(line["api"], "empty_stream" in line["repairs"]) for line in log]
    assert attempts == [("ollama", True), ("ollama", False), ("openai", False)]
    assert caplog.text.count("reasoning_effort has no effect") == 1


def test_the_granite_profile_is_suggested_once_and_cures(stand_in, proxy, caplog):
    url = stand_in(stand_ins.llamacpp)
    client = proxy(url)
    client.hear()
    # On a busy machine, /tokenize may be too late once.
    wait_for(lambda: client.hear().deltas == stand_ins.ANSWER)
    assert caplog.text.count('profile = "granite"') == 1
    heard = proxy(url, 'profile = "granite"').hear()
    assert (heard.deltas, heard.reasoning) == (stand_ins.ANSWER, "".join(stand_ins.THOUGHT))


def test_a_field_that_the_api_cannot_express_is_a_400(upstream, proxy):
    server = upstream(NOON)
    response = proxy(server, 'api = "ollama"').chat(n=2)
    assert (response.status, response.json["error"]["param"], server.requests) == (400, "n", [])


LARGE_DELTA = chunk({"role": "assistant", "content": "High tide is at noon"}) + END
WORDS = ["High", " tide", " is", " at", " noon"]


@pytest.mark.parametrize(
    "tokenize",
    [
        lambda asked: asked.answer("no such route", 404),
        lambda asked: asked.answer({"tokens": [{"piece": "Low"}]}),
        lambda asked: asked.answer({"tokens": [1, 2]}),
        lambda asked: asked.hang(),
        lambda asked: asked.cut(),
    ],
)
def test_a_tokenizer_that_fails_is_slow_or_disagrees_gives_words(upstream, proxy, tokenize):
    def script(asked):
        return asked.write(LARGE_DELTA) if asked.path == CHAT else tokenize(asked)

    server = upstream(script)
    assert proxy(server, 'profile = "llamacpp"').hear().deltas == WORDS


def test_a_tokenizer_file_gives_its_tokens(upstream, proxy, tmp_path):
    vocabulary = {piece: number for number, piece in enumerate([*"HighĠtdesano", "Hi", "gh"])}
    byte_level = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": True,
    }
    model = {"type": "BPE", "vocab": vocabulary, "merges": ["H i", "g h"]}
    file = tmp_path / "tokenizer.json"
    tokenizer = {
        "version": "1.0",
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": model,
    }
    file.write_text(json.dumps(tokenizer))
    client = proxy(upstream(LARGE_DELTA), f"rules.split_content.tokenizer = '{file}'")
    # It loads in the background.
    wait_for(lambda: client.hear().deltas == ["Hi", "gh", *" tide is at noon"])


def test_a_tokenizer_file_that_does_not_load_gives_words(upstream, proxy, tmp_path, caplog):
    (file := tmp_path / "tokenizer.json").write_text("{}")
    client = proxy(upstream(LARGE_DELTA), f"rules.split_content.tokenizer = '{file}'")
    assert client.hear().deltas == WORDS
    wait_for(lambda: "cannot load the tokenizer" in caplog.text)


@pytest.mark.parametrize("profile", ["auto", "granite"])
def test_a_mend_shows_in_the_log_the_metrics_and_the_replay(upstream, serve, tmp_path, profile):
    def script(asked):
        if b"developer" in asked.body:
            refusal = {
                "error": {"message": "Failed", "metadata": {"raw": "Unexpected message role."}}
            }
            return asked.answer(refusal, 400)
        if asked.path == "/apply-template":
            return asked.answer({"prompt": "p"})
        return asked.write(NOON)

    folder = tmp_path / "recordings"
    recording = ("--record", folder, "--record-only", "faults")
    client = serve("--upstream", upstream(script).url, "--profile", profile, *recording)
    for _ in ("refused", "remembered"):
        assert client.hear(messages=[{"role": "developer", "content": "Hi"}]).content == "Noon"

    def both_are_recorded():
        return client.log().count("mends=developer_role") == len(list(folder.glob("*.jsonl"))) == 2

    wait_for(both_are_recorded)
    metrics = client.request("GET", "/_ssefix/metrics").body
    assert b'mends_total{mend="developer_role",upstream="default"} 2' in metrics
    replayed_sources = set()
    for file in folder.iterdir():
        report = json.loads(ssefix("replay", file, "--json").out)
        assert (report["mends"], report["message"]["content"]) == (["developer_role"], "Noon")
        source = report["mends_from"]["developer_role"]
        replayed_sources.add(source)
        assert f'"mends_from":{{"developer_role":"{source}"}}' in file.read_text()
        assert f"mends_from=developer_role:{source}" in client.log()
        assert f'source="{source}",upstream="default"}} 1'.encode() in metrics
    assert replayed_sources == {"phrase", "memory"}
