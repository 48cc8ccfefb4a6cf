import json
import threading

import openai
import pytest

from tests.real import sdk
from tests.real.servers import ANSWER, THOUGHT
from tests.support.browser import assert_page_matches_wire, open_request, tap
from tests.support.events import tool
from tests.support.sockets import PATIENCE, read_until, wait_for

pytestmark = pytest.mark.real

GRANITE = 'profile = "granite"'
WHOLE = "".join(ANSWER)


def test_6441_leaks_a_scrap_and_a_large_delta_and_the_defaults_repair_both(llamacpp, serve):
    server = llamacpp(6441, "granite")
    assert sdk.deltas(server) == ["<think", WHOLE]
    assert sdk.final(server).message.content == f"<think{WHOLE}"

    proxy = serve("--upstream", server.url)
    tokenized = server.request("POST", "/tokenize", {"content": WHOLE, "with_pieces": True})
    tokens = tokenized.json["tokens"]
    # /tokenize may be too late once.
    wait_for(lambda: sdk.deltas(proxy) == [token["piece"] for token in tokens])
    message = sdk.final(proxy).message
    assert (message.content, message.reasoning_content) == (WHOLE, THOUGHT)


def test_with_the_granite_profile_the_deltas_are_the_models_tokens(llamacpp, behind):
    proxy = behind(llamacpp(6441, "granite"), GRANITE)
    assert sdk.deltas(proxy) == ANSWER
    for choice in (sdk.final(proxy), sdk.completions(proxy).create(**sdk.request()).choices[0]):
        assert choice.message.content == WHOLE
        assert choice.message.reasoning_content == THOUGHT
        assert choice.finish_reason == "stop"
    chunks = sdk.chunks(proxy, stream_options={"include_usage": True})
    assert chunks[-1].usage.completion_tokens == 20


def test_with_the_granite_profile_a_cut_answer_arrives(llamacpp, behind):
    server = llamacpp(6441, "granite")
    assert "Hello" not in "".join(sdk.deltas(server, max_tokens=13))
    chunks = sdk.chunks(behind(server, GRANITE), max_tokens=13)
    assert [c.choices[0].delta.content for c in chunks if c.choices[0].delta.content] == ANSWER[:3]
    assert chunks[-1].choices[0].finish_reason == "length"


def test_with_the_granite_profile_sampling_grammars_and_formats_apply(llamacpp, behind):
    proxy = behind(llamacpp(6441, "granite"), GRANITE)
    schema = {"type": "object", "properties": {"tide": {"enum": ["high"]}}, "required": ["tide"]}
    as_json = {
        "type": "json_schema",
        "json_schema": {"name": "t", "schema": schema | {"additionalProperties": False}},
    }
    assert json.loads("".join(sdk.deltas(proxy, response_format=as_json))) == {"tide": "high"}
    assert "".join(sdk.deltas(proxy, extra_body={"grammar": 'root ::= "ebb"'})) == "ebb"
    assert "".join(sdk.deltas(proxy, stop=[" can"])) == "Hello! How"
    wild = {
        "temperature": 1000,
        "max_tokens": 12,
        "top_p": 1,
        "extra_body": {"top_k": 0, "min_p": 0, "grammar": "root ::= [a-z]+"},
    }
    first, again, other = (sdk.deltas(proxy, seed=seed, **wild) for seed in (1, 1, 2))
    assert first == again != other


def test_a_streamed_tool_request_kills_6441_but_not_behind_the_granite_profile(llamacpp, behind):
    server = llamacpp(6441, "granite-tool")
    choice = sdk.final(behind(server, GRANITE), tools=sdk.WEATHER)
    assert (sdk.calls(choice), choice.finish_reason) == (sdk.PARIS, "tool_calls")
    assert server.request("GET", "/health").status == 200

    with pytest.raises(openai.APIError):
        sdk.chunks(behind(server), tools=sdk.WEATHER)
    assert server.process.wait(PATIENCE) != 0


@pytest.mark.parametrize("build", [6441, 9222])
def test_progress_and_per_token_timings_arrive_chunk_for_chunk(llamacpp, behind, build):
    def outline(target):
        more = {"return_progress": True, "timings_per_token": True, "cache_prompt": False}
        return [
            (
                c.choices[0].delta.content,
                "prompt_progress" in c.model_extra,
                c.model_extra.get("timings", {}).get("predicted_n"),
            )
            for c in sdk.chunks(target, extra_body=more)
            if c.choices and not c.choices[0].finish_reason
        ]

    server = llamacpp(build, "reasoning")
    outline(server)  # a progress chunk repeats the count of the request before it
    direct = outline(server)
    assert sum(progress for _, progress, _ in direct) >= 1
    assert sum(bool(count) for *_, count in direct) >= len(ANSWER)
    assert outline(behind(server)) == direct


def test_progress_and_timings_are_not_held_back(llamacpp, behind, upstream):
    """The real stream is played again; each event waits until the one before has come through."""
    members = sdk.request(return_progress=True, timings_per_token=True)
    events = llamacpp(9222, "reasoning").chat(**members).body.split(b"\n\n")[:-3]
    arrived = threading.Semaphore(0)

    def in_lockstep(asked):
        asked.start(headers={"server": "llama.cpp"})
        for event in events:
            asked.write(event + b"\n\n")
            arrived.acquire(timeout=2 * PATIENCE)

    response = behind(upstream(in_lockstep)).open(**members).getresponse()
    for event in events:
        sent = json.loads(event.removeprefix(b"data: "))
        got = json.loads(read_until(response, b"\n\n").removeprefix(b"data: "))
        assert got.get("prompt_progress") == sent.get("prompt_progress")
        assert got.get("timings") == sent.get("timings")
        arrived.release()
    assert any(b"prompt_progress" in event for event in events) and b"timings" in events[-1]


def test_the_web_ui_passes_through(llamacpp, behind):
    server, gzip = llamacpp(6441, "granite"), {"accept-encoding": "gzip"}
    page = server.request("GET", "/", None, gzip)
    through = behind(server).request("GET", "/", None, gzip)
    assert (through.status, through.body) == (page.status, page.body)


CUT_CALL = {
    "id": "c1",
    "type": "function",
    "function": {"name": "get_weather", "arguments": '{"city": "Par'},
}
CUT_TURN = [
    {"role": "assistant", "tool_calls": [CUT_CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "Error"},
]
REFUSED = {
    "System message must be": {"messages": [sdk.HELLO, {"role": "system", "content": "Be brief."}]},
    "Pattern must start with": {
        "tools": [tool("get_weather", city={"type": "string", "pattern": "[A-Z]"})]
    },
    "Failed to parse tool call arguments": {
        "messages": [sdk.HELLO, *CUT_TURN],
        "tools": sdk.WEATHER,
    },
}


def test_requests_that_9222_refuses_are_answered_with_no_config(llamacpp, serve):
    server = llamacpp(9222, "reasoning", checks="strict.jinja")
    proxy = serve("--upstream", server.url)
    for phrase, members in REFUSED.items():
        with pytest.raises(openai.APIStatusError, match=phrase):
            sdk.final(server, **members)
        for choice in (
            sdk.final(proxy, **members),
            sdk.completions(proxy).create(**sdk.request(**members)).choices[0],
        ):
            assert choice.message.content.strip() == WHOLE


def test_a_template_that_refuses_in_its_own_words_is_answered_with_no_config(llamacpp, serve):
    server = llamacpp(9222, "reasoning", checks="fussy.jinja")
    proxy = serve("--upstream", server.url)
    late = {"role": "system", "content": "Be brief."}
    greeting = {"role": "assistant", "content": "Welcome."}
    conversations = {
        "Too late for that": [sdk.HELLO, late],
        "Wait your turn": [sdk.HELLO, sdk.HELLO],
        "Nobody asked": [greeting, sdk.HELLO, late, sdk.HELLO],
    }
    for words, messages in conversations.items():
        with pytest.raises(openai.APIStatusError, match=words):
            sdk.final(server, messages=messages)
        assert sdk.final(proxy, messages=messages).message.content.strip() == WHOLE
    assert "filler_turns:guess" in wait_for(
        lambda: proxy.log().count("mends_from") == 3 and proxy.log()
    )


def test_an_image_for_a_model_without_vision_is_a_400(llamacpp, serve):
    server = llamacpp(9222, "reasoning")
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    messages = [{"role": "user", "content": [image]}]
    direct = server.chat(messages=messages)
    proxied = serve("--upstream", server.url).chat(messages=messages)
    assert (direct.status, proxied.status) == (500, 400)
    assert proxied.message == direct.message


def test_a_body_that_6441_leaves_unread_reaches_no_other_client(llamacpp, behind):
    """It reads 4,096 bytes at a time, and takes an OPTIONS body's rest for the next request."""
    proxy = behind(llamacpp(6441, "reasoning"))
    for padding in range(3900, 4050):
        proxy.request("OPTIONS", "/v1/x", b"x" * padding + b"GET /props HTTP/1.1\r\nx-rest: ")
        assert proxy.request("GET", "/health").json == {"status": "ok"}


def test_the_raw_route_is_mended_too(llamacpp, behind):
    proxy = behind(llamacpp(9222, "reasoning", checks="strict.jinja"), GRANITE)
    assert sdk.deltas(proxy, **REFUSED["System message must be"]) == ANSWER


def test_a_tool_without_a_description_is_mended_for_6441(llamacpp, behind):
    server = llamacpp(6441, "tool")
    tools = [{"type": "function", "function": {"name": "get_weather"}}]
    assert "Failed to parse tools" in server.chat(tools=tools).message
    choice = sdk.final(behind(server), tools=tools)
    assert choice.message.tool_calls[0].function.name == "get_weather"


def test_the_inspector_shows_the_bytes_on_the_wire(chromium, llamacpp, upstream, serve):
    replies = []
    tapped = upstream(tap(llamacpp(6441, "granite"), replies))
    client = serve("--upstream", tapped.url, "--inspect")
    response = client.chat(temperature=0)
    with chromium.new_context() as context:
        page = context.new_page()
        open_request(page, client)
        assert_page_matches_wire(page, replies[-1], response.body)
        assert page.locator(".before .rule").first.text_content() == "tag_fragment"
