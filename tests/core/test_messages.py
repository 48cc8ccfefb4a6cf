"""What a client of /v1/messages gets."""

import json

import pytest
from anthropic.types import Message
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.model.failure import Failure
from proxy.core.model.limits import Limits
from tests.core.damage import damaged, healthy, messages
from tests.core.test_fast_path import EveryChunk
from tests.core.test_properties import cut_at, cuts, randoms
from tests.support.events import (
    DONE,
    END,
    END_CALLS,
    ENVELOPE,
    ROLE,
    TOOLS,
    WITH_USAGE,
    call,
    chunk,
    completion,
    event,
    finish,
    text,
    usage,
)
from tests.support.messages import MESSAGES_TOOLS, QUESTION, events_of, read_events
from tests.support.offline import Script, policy_of
from tests.support.strict_client import Heard

HULL = '{"port":"Hull"}'


def asked(*policies, observers=(), limits=None, heartbeats=(), **members):
    body = {"messages": [QUESTION], "tools": MESSAGES_TOOLS, "max_tokens": 99, **members}
    settings = {"observers": observers, "limits": limits, "heartbeats": heartbeats}
    return Script(*policies, bridged=body, api="messages", **settings)


def begun(*policies, **settings):
    return asked(*policies, **settings).head()


def message_for(*reads, **settings):
    return read_events(begun(**settings).feed_while_open(reads).body)


def unstreamed(reply, **settings):
    return json.loads(begun(stream=False, **settings).feed_while_open([reply]).body)


def said(message, kind):
    return "".join(block[kind] for block in message["content"] if block["type"] == kind)


def calls(message):
    uses = [block for block in message["content"] if block["type"] == "tool_use"]
    return [(block["name"], block["input"]) for block in uses]


def kinds(message):
    return [block["type"] for block in message["content"]]


@given(messages, randoms, st.booleans(), cuts)
def test_any_chat_stream_gives_legal_events_that_add_up_to_the_same_message(
    message, random, is_healthy, positions
):
    body, rules = (healthy(message, random), {}) if is_healthy else damaged(message, random)
    reads = cut_at(body, positions)
    policy = policy_of(rules=rules)
    chat = Script(policy, tools=TOOLS, **WITH_USAGE).head().feed_while_open(reads)
    heard = Heard(chat.body, True)

    fast = begun(policy).feed_while_open(reads).body
    full = begun(policy, observers=[EveryChunk()]).feed_while_open(reads).body
    got = read_events(fast)

    assert fast == full
    assert said(got, "text") == heard.content
    assert said(got, "thinking") == heard.reasoning
    assert calls(got) == heard.calls
    reasons = {"length": "max_tokens", "content_filter": "refusal", "tool_calls": "tool_use"}
    assert got["stop_reason"] == reasons.get(heard.finish, "end_turn")


def test_text_and_the_open_calls_arguments_leave_as_they_arrive():
    script = begun().feed(ROLE)
    for data, sent in [
        (text("Hm", key="reasoning"), "Hm"),
        (text("So"), "So"),
        (call(0, "a", "tide", '{"port":'), '{"port":'),
        (call(0, arguments='"Hu'), '"Hu'),
    ]:
        assert sent in events_of(script.feed(data).body)[-1]["delta"].values()


def test_calls_that_interleave_come_one_after_the_other():
    script = begun().feed(ROLE, call(0, "a", "tide", '{"port":'), call(1, "b", "tide", '{"port":'))
    script.feed(text("Wait"), call(1, arguments='"Leith"}'))
    assert b"Leith" not in script.body

    script.feed(call(0, arguments='"Hull"}'))
    assert b"Wait" in script.body
    message = read_events(script.feed_while_open([END_CALLS]).body)
    assert calls(message) == [("tide", {"port": "Hull"}), ("tide", {"port": "Leith"})]


def test_each_change_of_kind_opens_a_block():
    both = chunk({"reasoning_content": "Hm", "content": "No"})
    message = message_for(ROLE, both, text("Or", key="reasoning_content"), text("on"), END)
    assert kinds(message) == ["thinking", "text", "thinking", "text"]


def test_a_call_without_arguments_has_an_empty_input():
    assert calls(message_for(ROLE, call(0, "a", "clock", ""), END_CALLS)) == [("clock", {})]


def test_a_call_that_the_limit_cuts_stays_open():
    message = message_for(ROLE, call(0, "a", "tide", '{"port":"Hu'), finish("length") + DONE)
    assert message["stop_reason"] == "max_tokens"
    assert message["content"][0]["partial_json"] == '{"port":"Hu'


@pytest.mark.parametrize("ending", [[], [finish("length") + DONE], [END_CALLS]])
def test_what_waited_behind_a_cut_call_leaves_in_the_last_event(ending):
    script = begun().feed(ROLE, call(0, "a", "tide", '{"port":"Hu'))
    script.feed(text("Wait"), call(1, "b", "tide", '{"port":'))
    body = script.feed_while_open(ending).body if ending else script.end().body
    (last,) = [event for event in events_of(body) if "unsent_content" in event]
    said, second_call = last["unsent_content"]
    assert (said["text"], second_call["partial_json"]) == ("Wait", '{"port":')
    assert b"content_block_stop" not in body


def test_unstreamed_a_cut_call_is_left_out():
    cut = {"id": "a", "type": "function", "function": {"name": "tide", "arguments": '{"port":"Hu'}}
    message = unstreamed(completion({"content": "So", "tool_calls": [cut]}, "length"))
    assert (kinds(message), message["stop_reason"]) == (["text"], "max_tokens")


@pytest.mark.parametrize("begun_with", [text("No"), call(0, "a", "tide", '{"port":"Hu')])
def test_a_cut_stream_ends_in_an_error_and_closes_nothing(begun_with):
    broken = Failure("the connection broke", "stream_cut", broke_off=True)
    body = begun().feed(ROLE, begun_with).end(broken).body
    assert read_events(body)["error"]["type"] == "api_error"
    assert b"content_block_stop" not in body


def test_arguments_that_are_no_object_end_in_an_error():
    message = message_for(ROLE, call(0, "a", "tide", "port=Hull"), END_CALLS)
    assert "error" in message


def test_an_id_that_the_history_holds_is_replaced_and_a_new_one_is_kept():
    use = {"type": "tool_use", "id": "call_0", "name": "clock", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "call_0", "content": "9"}
    history = [
        QUESTION,
        {"role": "assistant", "content": [use]},
        {"role": "user", "content": [result]},
    ]
    reads = [call(0, "call_0", "tide", HULL), call(1, "call_1", "clock", "{}"), END_CALLS]
    first, second = message_for(ROLE, *reads, messages=history)["content"]
    assert first["id"].startswith("toolu_")
    assert second["id"] == "call_1"


def test_the_input_leaves_out_the_cached_tokens():
    counts = usage(100, 7) | {"prompt_tokens_details": {"cached_tokens": 60}}
    last = event({**ENVELOPE, "choices": [], "usage": counts})
    message = message_for(ROLE, text("Noon"), finish() + last + DONE)
    expected = {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 7}
    assert message["usage"] == expected


@pytest.mark.parametrize(
    ("reads", "reason", "sequence"),
    [
        ([text("No"), END], "end_turn", None),
        (
            [text("No"), chunk({}, "stop", choice={"stop_reason": "##"}), DONE],
            "stop_sequence",
            "##",
        ),
        ([text("No"), chunk({}, "stop", choice={"stop_reason": 7}), DONE], "end_turn", None),
    ],
)
def test_a_stop_sequence_is_named_only_where_it_is_known(reads, reason, sequence):
    message = message_for(ROLE, *reads, stop_sequences=["##"])
    assert (message["stop_reason"], message["stop_sequence"]) == (reason, sequence)


def test_a_stop_sequence_that_the_proxy_enforces_is_named():
    script = begun(policy_of(rules={"stop_strings": True}), stop_sequences=["##"])
    message = read_events(script.feed_while_open([ROLE, text("No##on"), END]).body)
    assert (said(message, "text"), message["stop_sequence"]) == ("No", "##")


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (completion({"content": "It is noon."}, timings={"prompt_n": 9}), " noon."),
        (completion({"content": " noon."}), " noon."),
        (completion({"content": "It is, yes."}), "It is, yes."),
    ],
)
def test_the_answer_does_not_repeat_a_prefill(reply, answer):
    message = unstreamed(reply, messages=[QUESTION, {"role": "assistant", "content": "It is"}])
    assert said(message, "text") == answer


def test_an_unstreamed_answer_is_repaired():
    printed = f'So.<tool_call>{{"name": "tide", "arguments": {HULL}}}</tool_call>'
    message = unstreamed(completion({"reasoning_content": "Hm.", "content": printed}))
    assert Message.model_validate(message).stop_reason == "tool_use"
    assert kinds(message) == ["thinking", "text", "tool_use"]


def test_a_heartbeat_is_a_ping():
    script = begun(heartbeats=(5, 5)).wait(11)
    assert [each["type"] for each in events_of(script.body)] == ["message_start", "ping", "ping"]
    script.feed_while_open([ROLE, text("Noon"), END])
    assert said(read_events(script.body), "text") == "Noon"


def test_only_what_is_held_counts_against_the_limit():
    limits = Limits(max_event_bytes=4096)
    long_text = [text("x" * 100)] * 60
    assert "error" not in message_for(ROLE, *long_text, END, limits=limits)
    message = message_for(ROLE, call(0, "a", "tide", "{"), *long_text, END, limits=limits)
    assert "max_event_bytes" in message["error"]["message"]


def refused(status, error):
    script = asked().head(status).feed(json.dumps({"error": error})).end()
    assert script.status == status
    body = json.loads(script.body)
    assert body["type"] == "error"
    return body["error"]


@pytest.mark.parametrize(
    ("status", "kind"),
    [(401, "authentication_error"), (503, "overloaded_error"), (429, "rate_limit_error")],
)
def test_an_error_has_anthropics_form(status, kind):
    assert refused(status, {"message": "No."}) == {"type": kind, "message": "No."}


@pytest.mark.parametrize(
    ("error", "opening"),
    [
        (
            {
                "message": "request (5000 tokens) exceeds the available context size (4096 tokens)",
                "type": "exceed_context_size_error",
                "n_prompt_tokens": 5000,
                "n_ctx": 4096,
            },
            "prompt is too long: 5000 tokens > 4096 maximum",
        ),
        ({"message": "the input length exceeds the context length"}, "prompt is too long: the in"),
    ],
)
def test_an_overflow_opens_with_the_words_that_clients_know(error, opening):
    assert refused(400, error)["message"].startswith(opening)


def test_a_raw_line_break_in_a_string_is_escaped():
    message = message_for(ROLE, call(0, "a", "tide", '{\n"port":"Hu\nll"}'), END_CALLS)
    assert calls(message) == [("tide", {"port": "Hu\nll"})]
