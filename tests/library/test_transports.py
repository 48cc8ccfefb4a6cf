"""`Transport` and `AsyncTransport`. Each test runs on both, over real sockets."""

import asyncio
import contextlib
import gc
import gzip
import json
import threading
import time

import anthropic
import httpx
import httpx2
import openai
import pytest

import ssefix
from tests.support.events import END, NOON, ROLE, TOOLS, completion, text
from tests.support.responses import read_events, text_of
from tests.support.sockets import CHAT, PATIENCE, UnixUpstream, chat_body, free_port, wait_for
from tests.support.strict_client import Heard

ROLELESS = text("No", "on") + END
ASK = {"model": "m", "input": "When?", "stream": True}
GZIP = {"content-encoding": "gzip"}


class Blocking:
    def __init__(self, stack, inner=None, **settings):
        transport = ssefix.Transport(inner, **settings)
        self.client = stack.enter_context(httpx.Client(transport=transport, timeout=PATIENCE))

    def request(self, method, url, **more):
        return self.client.request(method, url, **more)

    def read_until(self, url, body, needle):
        """Closes the response once the needle has come."""
        with self.client.stream("POST", url, json=body, timeout=3 * PATIENCE) as response:
            data = b""
            for part in response.iter_bytes():
                data += part
                if needle in data:
                    time.sleep(0.05)  # so that the next read has begun
                    return data
        return None


class Asynchronous:
    def __init__(self, stack, inner=None, **settings):
        self.run = stack.enter_context(asyncio.Runner()).run
        transport = ssefix.AsyncTransport(inner, **settings)
        self.client = httpx.AsyncClient(transport=transport, timeout=PATIENCE)
        stack.callback(lambda: self.run(self.client.aclose()))

    def request(self, method, url, **more):
        return self.run(self.client.request(method, url, **more))

    def read_until(self, url, body, needle):
        async def read():
            async with self.client.stream("POST", url, json=body) as response:
                data = b""
                async for part in response.aiter_bytes():
                    data += part
                    if needle in data:
                        return data
            return None

        return self.run(read())


@pytest.fixture(params=[Blocking, Asynchronous])
def caller(request, stack):
    return lambda inner=None, **settings: request.param(stack, inner, **settings)


def chat(caller, url, **members):
    return caller.request("POST", url + CHAT, json=chat_body(**members))


def says_and_hangs(events):
    return lambda asked: (asked.write(events), asked.hang())


def chat_only(asked):
    if asked.path.partition("?")[0].endswith("/chat/completions"):
        asked.write(ROLELESS)
    else:
        asked.answer({"detail": "Not Found"}, 404)


def test_a_healthy_exchange_passes_byte_for_byte(caller, upstream):
    server = upstream(NOON)
    sent = b'{"model":  "m", "stream": true, "messages": []}'
    response = caller().request("POST", server.url + CHAT, content=sent, headers={"x-team": "a"})
    assert response.content == NOON.encode()
    (seen,) = server.requests
    assert (seen.body, seen.headers["x-team"]) == (sent, "a")


def test_a_stream_is_repaired_by_its_settings(caller, upstream):
    server = upstream(text("<think>", "Hm", "</think>", "Noon") + END)
    repairing = caller(rules={"think_tags": True}, aliases={"m": "real"}, api_key="sk-of-the-test")
    heard = Heard(chat(repairing, server.url).content)
    assert (heard.reasoning, heard.content) == ("Hm", "Noon")
    (seen,) = server.requests
    assert (seen.json["model"], seen.headers["authorization"]) == ("real", "Bearer sk-of-the-test")


def test_an_unstreamed_call_that_was_text_becomes_a_call(caller, upstream):
    written = '<tool_call>{"name": "clock", "arguments": {}}</tool_call>'
    server = upstream(lambda asked: asked.answer(completion({"content": written})))
    response = chat(caller(), server.url, stream=False, tools=TOOLS)
    (call,) = response.json()["choices"][0]["message"]["tool_calls"]
    assert call["function"]["name"] == "clock"


def test_a_refusal_is_mended_and_remembered_for_that_server_alone(caller, upstream):
    def strict(asked):
        if asked.json["messages"][0]["role"] == "developer":
            asked.answer({"error": {"message": "Unexpected message role."}}, 400)
        else:
            asked.write(NOON)

    mending = caller()
    first, other = upstream(strict), upstream(NOON)
    messages = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "When?"}]
    for server in (first, first, other):
        assert Heard(chat(mending, server.url, messages=messages).content).content == "Noon"
    assert len(first.requests) == 3
    assert other.requests[0].json["messages"] == messages


def test_responses_are_bridged_below_any_base_and_stored_for_their_key(caller, upstream):
    server = upstream(chat_only)
    bridging = caller()

    def ask(key, **members):
        url = f"{server.url}/llm/v1/responses?api-version=1"
        return bridging.request("POST", url, json=ASK | members, headers={"authorization": key})

    first = read_events(ask("Bearer one").content)
    assert text_of(first["output"][0]) == "Noon"
    assert ask("Bearer two", previous_response_id=first["id"]).status_code == 400
    assert ask("Bearer one", previous_response_id=first["id"]).status_code == 200
    assert server.requests[-1].path == "/llm/v1/chat/completions?api-version=1"
    assert len(server.requests[-1].json["messages"]) == 3


def test_the_servers_own_responses_and_other_requests_pass_through(caller, upstream):
    server = upstream(lambda asked: asked.answer(gzip.compress(b"{ }"), headers=GZIP))
    passing = caller()
    for method, path in (("POST", "/v1/responses"), ("POST", "/v1/embeddings"), ("GET", CHAT)):
        assert passing.request(method, server.url + path, content=b"{  }").content == b"{ }"
        assert server.requests[-1].body == b"{  }"


def test_compression_is_undone_in_both_directions(caller, upstream):
    server = upstream(lambda asked: asked.answer(gzip.compress(ROLELESS.encode()), headers=GZIP))
    body = gzip.compress(json.dumps(chat_body()).encode())
    response = caller().request("POST", server.url + CHAT, content=body, headers=GZIP)
    assert Heard(response.content).content == "Noon"
    assert server.requests[0].json == chat_body()


def test_a_token_comes_at_once_and_stopping_closes_the_connection(caller, upstream):
    server = upstream(says_and_hangs(ROLE + text("No")))
    assert caller().read_until(server.url + CHAT, chat_body(), b'"No"')
    assert wait_for(lambda: server.closed_by_proxy)


def test_a_large_delta_is_paced_while_the_server_is_silent(caller, upstream):
    server = upstream(says_and_hangs(ROLE + text("High tide is at noon")))
    assert caller().read_until(server.url + CHAT, chat_body(), b'" noon"')


def test_llamacpps_tokenizer_splits_a_large_delta(caller, upstream):
    def llamacpp(asked):
        if asked.path == "/tokenize":
            pieces = ["Hi", "gh tide is", " at noon"]
            return asked.answer({"tokens": [{"piece": piece} for piece in pieces]})
        return asked.answer(ROLE + text("High tide is at noon") + END, 200, {"server": "llama.cpp"})

    patient = caller(rules={"split_content": {"max_lag_ms": 500}})
    server = upstream(llamacpp)
    wait_for(lambda: b'"gh tide is"' in chat(patient, server.url).content)


def test_a_whole_answer_keeps_its_connection(caller, upstream):
    server = upstream(NOON)
    keeping = caller()

    def has_reused_one():
        keeping.read_until(server.url + CHAT, chat_body(), b"[DONE]")
        return len({seen.port for seen in server.requests}) < len(server.requests)

    wait_for(has_reused_one)


def test_a_cut_releases_held_text_and_ends_in_an_error(caller, upstream):
    server = upstream(lambda asked: (asked.write(ROLE + text("<thi")), asked.cut()))
    heard = Heard(chat(caller(rules={"think_tags": True}), server.url).content)
    assert (heard.content, heard.error["code"]) == ("<thi", "stream_cut")


def test_a_cut_of_an_unstreamed_answer_keeps_what_came(caller, upstream):
    server = upstream(lambda asked: (asked.write(ROLE + text("No")), asked.cut()))
    error = chat(caller(), server.url, stream=False).json()["error"]
    assert error["partial"]["choices"][0]["message"]["content"] == "No"


def test_a_cut_of_a_reply_that_passes_is_httpxs_own_error(caller, upstream):
    server = upstream(lambda asked: (asked.write(ROLE), asked.cut()))
    with pytest.raises(httpx.RemoteProtocolError):
        chat(caller(profile="off"), server.url)


@pytest.mark.parametrize(("path", "body"), [(CHAT, chat_body()), ("/v1/responses", ASK)])
def test_a_dead_server_is_httpxs_own_error(caller, path, body):
    with pytest.raises(httpx.ConnectError):
        caller().request("POST", f"http://127.0.0.1:{free_port()}{path}", json=body)


def test_the_clients_timeout_holds_before_and_after_the_first_token(caller, upstream):
    url = upstream(lambda asked: asked.hang()).url + CHAT
    with pytest.raises(httpx.ReadTimeout):
        caller().request("POST", url, json=chat_body(), timeout=httpx.Timeout(None, read=0.05))

    url = upstream(says_and_hangs(ROLE + text("No"))).url + CHAT
    response = caller().request("POST", url, json=chat_body(), timeout=httpx.Timeout(None, read=1))
    heard = Heard(response.content)
    assert (heard.content, heard.error["code"]) == ("No", "upstream_timeout")


def test_a_servers_error_keeps_its_status_and_headers(caller, upstream):
    server = upstream(lambda asked: asked.answer("Slow down", 429, {"retry-after": "7"}))
    response = chat(caller(), server.url)
    assert (response.status_code, response.headers["retry-after"]) == (429, "7")
    assert response.json()["error"]["message"] == "Slow down"


def test_a_request_that_is_no_json_is_refused_by_its_cause(caller):
    response = caller().request("POST", f"http://127.0.0.1:{free_port()}{CHAT}", content=b"{")
    assert response.status_code == 400
    assert "not JSON" in response.json()["error"]["message"]


def test_any_transport_can_be_wrapped(caller):
    inner = httpx.MockTransport(lambda request: httpx.Response(200, text=ROLELESS))
    assert Heard(chat(caller(inner), "http://llama.invalid").content).content == "Noon"


def test_a_socket_is_a_setting(caller, stack, socket_path):
    stack.enter_context(contextlib.closing(UnixUpstream(socket_path, chat_only)))
    response = chat(caller(socket=socket_path), "http://llama.invalid")
    assert Heard(response.content).content == "Noon"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"profil": "ovai"}, "did you mean 'profile'"),
        ({"rules": {"think_tag": True}}, "did you mean 'think_tags'"),
        ({"fallback": "other"}, "use create_app"),
        ({"limits": {"max_depth": 1}}, "limits.max_depth"),
        ({"inner": httpx.MockTransport(print), "socket": "a"}, "the transport that you give"),
    ],
)
def test_a_wrong_setting_names_its_cause(caller, settings, cause):
    with pytest.raises(ssefix.ConfigError, match=cause):
        caller(**settings)


def test_the_sdks_own_kind_of_client_works(upstream):
    http_client = openai.DefaultHttpxClient(transport=ssefix.Transport())
    with openai.OpenAI(
        base_url=upstream(ROLELESS).url, api_key="k", http_client=http_client
    ) as sdk:
        first, *_ = sdk.chat.completions.create(**chat_body())
    assert first.choices[0].delta.role == "assistant"


def test_anthropics_sdk_gets_messages_from_a_chat_server(upstream):
    server = upstream(ROLELESS)
    settings = {"base_url": server.url, "api_key": "k"}
    request = {"model": "m", "max_tokens": 9, "messages": chat_body()["messages"]}

    def ask():
        http_client = httpx2.Client(transport=ssefix.Transport(messages="bridge"))
        sdk = anthropic.Anthropic(http_client=http_client, **settings)
        with sdk, sdk.messages.stream(**request) as stream:
            return stream.get_final_text()

    async def ask_async():
        transport = ssefix.AsyncTransport(messages="bridge")
        http_client = httpx2.AsyncClient(transport=transport)
        sdk = anthropic.AsyncAnthropic(http_client=http_client, **settings)
        async with sdk, sdk.messages.stream(**request) as stream:
            return await stream.get_final_text()

    assert [ask(), asyncio.run(ask_async())] == ["Noon", "Noon"]
    asked = [(seen.path, seen.headers["authorization"]) for seen in server.requests]
    assert asked == [(CHAT, "Bearer k")] * 2


def test_anthropics_sdk_gets_its_own_error_for_a_dead_server():
    http_client = httpx2.Client(transport=ssefix.Transport())
    url = f"http://127.0.0.1:{free_port()}"
    sdk = anthropic.Anthropic(base_url=url, api_key="k", http_client=http_client, max_retries=0)
    with sdk, pytest.raises(anthropic.APIConnectionError):
        sdk.models.list()


def test_a_response_that_is_dropped_unread_leaves_nothing_behind(upstream):
    server = upstream(says_and_hangs(ROLE + text("No")))
    client = httpx.Client(transport=ssefix.Transport())
    client.send(client.build_request("POST", server.url + CHAT, json=chat_body()), stream=True)
    gc.collect()
    assert wait_for(lambda: server.closed_by_proxy)
    wait_for(lambda: all(thread.name != "ssefix-reader" for thread in threading.enumerate()))


@pytest.mark.parametrize("events", ["", ROLE + text("No")], ids=["before the head", "in the body"])
def test_a_cancelled_task_closes_the_connection(upstream, events):
    server = upstream(says_and_hangs(events) if events else lambda asked: asked.hang())

    async def ask_and_cancel():
        async with httpx.AsyncClient(transport=ssefix.AsyncTransport(), timeout=None) as client:
            asking = asyncio.create_task(client.post(server.url + CHAT, json=chat_body()))
            await asyncio.to_thread(wait_for, lambda: server.requests)
            await asyncio.sleep(0.05)
            asking.cancel()
            return await asyncio.to_thread(wait_for, lambda: server.closed_by_proxy)

    assert asyncio.run(ask_and_cancel())


@pytest.mark.parametrize("profile", ["auto", "off"])
def test_the_async_sdk_reads_a_stream_to_its_end(upstream, profile):
    async def ask():
        http_client = httpx.AsyncClient(transport=ssefix.AsyncTransport(profile=profile))
        url = upstream(lambda asked: asked.answer(NOON)).url + "/v1"
        async with openai.AsyncOpenAI(base_url=url, api_key="k", http_client=http_client) as client:
            stream = await client.chat.completions.create(**chat_body())
            return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])

    assert asyncio.run(ask()) == "Noon"


def test_a_request_over_the_limit_is_refused(caller, upstream):
    server = upstream(lambda asked: asked.answer(NOON))
    response = chat(caller(limits={"max_request_bytes": 100}), server.url, user="x" * 100)
    assert response.status_code == 413
