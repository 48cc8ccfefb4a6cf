"""The bridge from /v1/responses."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.responses import Response

from proxy.core.clients.responses.request import ResponsesRequest
from proxy.core.model.failure import Failure
from proxy.core.model.limits import Limits
from tests.core.damage import damaged, healthy, messages
from tests.core.test_fast_path import EveryChunk
from tests.core.test_properties import cut_at, cuts, randoms
from tests.support.events import (
    DONE,
    END,
    END_CALLS,
    ROLE,
    TOOLS,
    WITH_USAGE,
    call,
    chunk,
    completion,
    event,
    finish,
    text,
    trailer,
)
from tests.support.offline import Script, policy_of
from tests.support.responses import events_of, read_events, text_of
from tests.support.strict_client import Heard

FUNCTIONS = [{"type": "function", **tool["function"]} for tool in TOOLS]
PATCH = {
    "type": "custom",
    "name": "patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"},
}
SPACE = {
    "type": "namespace",
    "name": "mcp__sea",
    "description": "Sea.",
    "tools": [FUNCTIONS[0], PATCH],
}
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AA", "detail": "auto"}
CHAT_IMAGE = {"type": "image_url", "image_url": {"url": IMAGE["image_url"]}}


def begun(*policies, tools=FUNCTIONS, stream=True, **settings):
    bridged = {"input": "When?", "tools": tools, "stream": stream}
    return Script(*policies, bridged=bridged, **settings).head()


def response_to(*reads, **settings):
    return read_events(begun(**settings).feed_while_open(reads).body)


def chat(**body):
    return ResponsesRequest({"input": "When?", **body}).chat.body


def texts(response, kind):
    return [text_of(item) for item in response["output"] if item["type"] == kind]


@given(messages, randoms, st.booleans(), cuts)
def test_any_chat_stream_gives_legal_events_that_add_up_to_the_same_message(
    message, random, is_healthy, positions
):
    body, rules = (healthy(message, random), {}) if is_healthy else damaged(message, random)
    reads, policy = cut_at(body, positions), policy_of(rules=rules)
    script = Script(policy, tools=TOOLS, **WITH_USAGE).head().feed_while_open(reads)
    heard = Heard(script.body, True)
    fast = begun(policy, observers=[]).feed_while_open(reads).body
    full = begun(policy, observers=[EveryChunk()]).feed_while_open(reads).body
    response = read_events(fast)
    calls = [
        (item["name"], json.loads(item["arguments"]))
        for item in response["output"]
        if "call_id" in item
    ]
    said = ["".join(texts(response, kind)) for kind in ("message", "reasoning")]
    assert (said, calls) == ([heard.content, heard.reasoning], heard.calls) and fast == full
    status = "incomplete" if heard.finish in ("length", "content_filter") else "completed"
    assert response["status"] == (status)


def test_every_delta_leaves_as_it_arrives_also_when_calls_interleave():
    script = begun().feed(ROLE)
    for data, delta in [
        (text("Hm", key="reasoning"), "Hm"),
        (text("So"), "So"),
        (call(0, "a", "tide", '{"port":'), '{"port":'),
        (call(1, "b", "tide", '{"days":'), '{"days":'),
        (call(0, arguments='"Hull"}'), '"Hull"}'),
        (call(1, arguments="2}"), "2}"),
    ]:
        assert events_of(script.feed(data).body)[-1]["delta"] == delta
    response = read_events(script.feed(finish("tool_calls") + trailer(9, 4) + DONE).body)
    assert [item["call_id"] for item in response["output"][2:]] == ["a", "b"]
    assert response["done"] == [0, 1, 2, 3]
    assert (response["usage"]["input_tokens"], response["usage"]["total_tokens"]) == (9, 13)


@pytest.mark.parametrize("last", ['{"port":"Le', '{"port":"Leith"}'])
@pytest.mark.parametrize(
    ("ending", "status", "done"),
    [
        (finish("length") + DONE, "incomplete", [0]),
        ("", "failed", []),
        (event({"error": "Boom"}), "failed", []),
    ],
)
def test_a_cut_call_is_never_marked_done(last, ending, status, done):
    body = ROLE + call(0, "a", "tide", '{"port":"Hull"}') + call(1, "b", "tide", last) + ending
    response = response_to(body)
    assert response["status"] == status
    assert response["done"] == done
    assert texts(response, "function_call")[1] == last


def test_at_the_limit_a_call_without_whole_arguments_is_not_done():
    body = ROLE + call(0, "a", "tide", "") + call(1, "b", "tide", '{"a') + finish("length") + DONE
    response = response_to(body)
    assert (response["status"], response["done"]) == ("incomplete", [])


def test_text_around_reasoning_stays_one_text():
    thought = text("Hm", key="reasoning")
    assert texts(response_to(ROLE + text("\n") + thought + text("{}") + END), "message") == ["\n{}"]
    assert texts(response_to(ROLE + text("\n")), "message") == ["\n"]
    output = response_to(ROLE + text("High ti") + thought + text("de") + END)["output"]
    assert chat(input=output)["messages"][0]["content"] == "High tide"


def test_a_call_that_the_server_cuts_without_saying_so_fails():
    response = response_to(ROLE + call(0, "a", "tide", '{"port":"Hu') + END)
    assert (response["status"], response["done"]) == ("failed", [])


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ({"message": "Boom", "code": 500}, "server_error"),
        ("Prompt is too long", "context_length_exceeded"),
    ],
)
def test_an_error_has_the_upstreams_message_in_both_events(error, code):
    body = begun().feed(ROLE + text("No") + event({"error": error})).body
    bare, failed = events_of(body)[-2], read_events(body)
    assert bare["message"] == bare["error"]["message"] == failed["error"]["message"]
    assert bare["message"] in ("Boom", "Prompt is too long")
    assert failed["error"]["code"] == code
    assert type(bare["code"]) is str
    assert texts(failed, "message") == ["No"]


def test_keep_alives_are_events_and_comments_do_not_put_them_off():
    script = begun(heartbeats=(45, 15)).wait(10).feed(": ping\n\n").wait(6)
    types = [each["type"] for each in events_of(script.body)]
    assert types == ["response.created", "response.in_progress", "keepalive"]


def test_an_unstreamed_response():
    entry = {"id": "a", "type": "function", "function": {"name": "clock", "arguments": "{}"}}
    message = {"reasoning": "Hm", "content": "So", "tool_calls": [entry]}
    body = begun(stream=False).feed(completion(message, "tool_calls")).end().body
    response = Response.model_validate_json(body)
    assert [item.type for item in response.output] == ["reasoning", "message", "function_call"]
    assert response.output_text == "So"


def test_refusals_and_logprobs():
    logprobs = {"content": [{"token": "So", "logprob": -1.0, "bytes": None, "top_logprobs": []}]}
    first = chunk({"content": "So"}, choice={"logprobs": logprobs})
    body = begun().feed(first, text("No", key="refusal"), END).wait(1).body
    said, refused = Response.model_validate(events_of(body)[-1]["response"]).output
    assert (said.content[0].logprobs[0].logprob, refused.content[0].refusal) == (-1, "No")


def test_the_answer_has_a_limit():
    response = response_to(ROLE, *[text("x" * 100)] * 60, END, limits=Limits(max_event_bytes=4096))
    assert "max_event_bytes" in response["error"]["message"]


@given(st.text(), st.booleans(), cuts)
def test_a_custom_tool_gets_its_input_unwrapped(given_input, as_ascii, positions):
    parts = cut_at(json.dumps({"input": given_input}, ensure_ascii=as_ascii), positions)
    opening = call(0, "a", "mcp__sea__patch", "")
    response = response_to(
        opening, *(call(0, arguments=part) for part in parts), END_CALLS, tools=[SPACE]
    )
    (item,) = response["output"]
    assert item["type"] == "custom_tool_call"
    assert item["namespace"] == "mcp__sea"
    assert item["name"] == "patch"
    assert item["input"] == given_input


def test_a_custom_tools_input_streams():
    opening = call(0, "a", "patch", '{"input": "*** Be')
    script = begun(tools=[PATCH]).feed(opening, call(0, arguments="gin\\"))
    deltas = [each["delta"] for each in events_of(script.body) if "delta" in each]
    assert deltas == ["*** Be", "gin"]


@pytest.mark.parametrize(
    ("arguments", "unwrapped"),
    [('{"patch": "x"}', "x"), ("*** x", "*** x"), ('{"input": "a\\d b"}', "a\\d b")],
)
def test_a_custom_tools_input_in_another_form(arguments, unwrapped):
    response = response_to(call(0, "a", "patch", arguments), END_CALLS, tools=[PATCH])
    assert texts(response, "custom_tool_call") == [unwrapped]


def test_a_conversation_as_codex_sends_it():
    items = [
        {"role": "developer", "content": [{"type": "input_text", "text": "B"}]},
        {"type": "additional_tools", "tools": [SPACE]},
        {
            "type": "message",
            "role": "user",
            "content": [{"type": "input_text", "text": "C"}, IMAGE],
        },
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
        {"role": "assistant", "content": [{"type": "output_text", "text": "So"}]},
        {
            "type": "function_call",
            "call_id": "a",
            "namespace": "mcp__sea",
            "name": "tide",
            "arguments": "{}",
        },
        {
            "type": "custom_tool_call",
            "call_id": "b",
            "namespace": "mcp__sea",
            "name": "patch",
            "input": "x",
        },
        {
            "type": "function_call_output",
            "call_id": "a",
            "output": [{"type": "input_text", "text": "D"}, IMAGE],
        },
        {"role": "developer", "content": "Approved"},
        {"type": "custom_tool_call_output", "call_id": "b", "output": "E"},
    ]
    body = chat(
        instructions="A", input=items, tools=[{"type": "web_search"}], store=False, include=[]
    )
    calls = [
        {"id": "a", "type": "function", "function": {"name": "mcp__sea__tide", "arguments": "{}"}},
        {
            "id": "b",
            "type": "function",
            "function": {"name": "mcp__sea__patch", "arguments": '{"input":"x"}'},
        },
    ]
    assert body["messages"] == [
        {"role": "system", "content": "A\n\nB"},
        {"role": "user", "content": [{"type": "text", "text": "C"}, CHAT_IMAGE]},
        {
            "role": "assistant",
            "content": "So",
            "reasoning_content": "Hm",
            "reasoning": "Hm",
            "tool_calls": calls,
        },
        {"role": "tool", "tool_call_id": "a", "content": "D"},
        {"role": "tool", "tool_call_id": "b", "content": "E"},
        {"role": "user", "content": [CHAT_IMAGE]},
        {"role": "user", "content": "Approved"},
    ]
    tide, patch = (tool["function"] for tool in body["tools"])
    assert "Sea." in tide["description"]
    assert "start: X" in patch["description"]
    assert body.keys() == {"messages", "tools", "stream"}


def test_a_flattened_name_never_hides_another_tool():
    tools = [SPACE, {"type": "function", "name": "mcp__sea__tide"}]
    names = [tool["function"]["name"] for tool in chat(tools=tools)["tools"]]
    events = call(0, "a", names[0], "{}") + call(1, "b", names[2], "{}") + END_CALLS
    output = response_to(events, tools=tools)["output"]
    called = [(item.get("namespace"), item["name"]) for item in output]
    assert called == [("mcp__sea", "tide"), (None, "mcp__sea__tide")]


def test_settings():
    form = {"name": "t", "schema": {"type": "object"}, "strict": True}
    body = chat(
        tools=FUNCTIONS,
        tool_choice={"type": "function", "name": "clock"},
        text={"format": {"type": "json_schema", **form}, "verbosity": "low"},
        reasoning={"effort": "low", "summary": "auto"},
        max_output_tokens=9,
        temperature=0,
        parallel_tool_calls=False,
        top_k=3,
        stream=True,
    )
    assert {key: value for key, value in body.items() if key != "messages"} == {
        "tools": TOOLS,
        "tool_choice": {"type": "function", "function": {"name": "clock"}},
        "response_format": {"type": "json_schema", "json_schema": form},
        "reasoning_effort": "low",
        "max_tokens": 9,
        "temperature": 0,
        "parallel_tool_calls": False,
        "top_k": 3,
        "stream": True,
        **WITH_USAGE,
    }
    allowed = {
        "type": "allowed_tools",
        "mode": "required",
        "tools": [{"type": "function", "name": "clock"}],
    }
    assert chat(tools=FUNCTIONS, tool_choice=allowed)["tools"] == TOOLS[1:]


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"conversation": "conv_1"}, "conversation"),
        ({"background": True}, "background"),
        ({"tools": [{"type": "local_shell"}]}, "local_shell"),
        ({"input": [{"type": "compaction"}]}, "compaction"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "f"}]}]},
            "file_id",
        ),
        ({"tool_choice": {"type": "web_search"}}, "web_search"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "hosted"),
        ({"tools": [{"type": "function", "function": {"name": "tide"}}]}, "'name' beside it"),
        ({"input": None}, "'input' is required"),
        ({"input": [{"content": "x"}]}, "role"),
    ],
)
def test_what_cannot_be_expressed_is_named(body, named):
    with pytest.raises(Failure, match=named) as refusal:
        chat(**body)
    assert refusal.value.status == 400


KEYS = [
    "type",
    "role",
    "content",
    "name",
    "namespace",
    "tools",
    "call_id",
    "output",
    "format",
    "id",
    "mode",
    "summary",
]
WORDS = [
    "user",
    "function",
    "custom",
    "namespace",
    "reasoning",
    "function_call",
    "allowed_tools",
    "additional_tools",
]
junk = st.recursive(
    st.sampled_from([None, 1, *WORDS]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4)
    ),
    max_leaves=10,
)


@given(
    st.dictionaries(
        st.sampled_from(["input", "tools", "tool_choice", "text", "reasoning", "include"]), junk
    )
)
def test_any_request_is_translated_or_refused(body):
    try:
        assert isinstance(chat(**body)["messages"], list)
    except Failure as refusal:
        assert refusal.status == 400


def test_the_apis_defaults_are_echoed():
    response = response_to(ROLE, text("Noon"), END)
    echoed = [response[key] for key in ("temperature", "top_p", "service_tier")]
    assert echoed == [1, 1, "default"]


def test_a_tool_search_that_the_client_runs_is_a_function():
    search = {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}}
    found = call(0, "a", "tool_search", '{"query":"sea"}')
    body = begun(tools=[search]).feed_while_open([found, END_CALLS]).body
    (item,) = events_of(body)[-1]["response"]["output"]
    assert (item["type"], item["arguments"]) == ("tool_search_call", {"query": "sea"})

    result = {"type": "tool_search_output", "call_id": "a", "tools": FUNCTIONS[:1]}
    request = chat(input=[item, result], tools=[search])
    assert [tool["function"]["name"] for tool in request["tools"]] == ["tool_search", "tide"]
    assert [message["role"] for message in request["messages"]] == ["assistant", "tool"]


def test_reasoning_comes_back_from_its_encrypted_content_alone():
    bridged = {"input": "When?", "include": ["reasoning.encrypted_content"]}
    script = Script(bridged=bridged).head().feed_while_open([text("Hm", key="reasoning"), END])
    (item,) = read_events(script.body)["output"]
    (message,) = chat(input=[item | {"summary": []}])["messages"]
    assert message["reasoning_content"] == "Hm"


def test_the_refusal_of_a_compaction_names_the_working_set_up():
    with pytest.raises(Failure, match="model_provider"):
        chat(input=[{"type": "compaction_trigger"}])
