import json

import pytest

from proxy.core.rules import RULES
from proxy.core.rules.structure.role import Role
from tests.support.events import (
    DONE,
    END,
    ENVELOPE,
    NOON,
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
    usage,
)
from tests.support.offline import (
    Script,
    begun,
    is_untouched,
    outcome,
    released_after,
    repaired,
    reply,
)

BODY = ROLE + text("No", "on")


def both(first, second, finish=None):
    choices = [
        {"index": index, "delta": delta, "finish_reason": finish}
        for index, delta in enumerate((first, second))
    ]
    return event({**ENVELOPE, "choices": choices})


@pytest.mark.parametrize(
    ("body", "request_members"),
    [
        (NOON, {}),
        (BODY + finish() + trailer(5, 2, timings={"ms": 1.50}) + DONE, WITH_USAGE),
        (BODY + finish(usage=usage(5, 2)) + DONE, {}),
        (ROLE + chunk({"role": None, "content": "No", "tool_calls": None}, usage=None) + END, {}),
        (ROLE + text("No", created=1) + text("on", created=2) + END, {}),
        (
            ROLE
            + chunk({"content": None, "reasoning_content": "Hm"})
            + chunk({})
            + text("Noon")
            + END,
            {},
        ),
        (ROLE + text("No", key="refusal") + END, {}),
        (
            ROLE
            + chunk({"role": "assistant"}, index=1)
            + text("A")
            + finish()
            + text("B", index=1)
            + finish(index=1)
            + DONE,
            {"n": 2},
        ),
        (
            both({"role": "assistant"}, {"role": "assistant"})
            + both({"content": "A"}, {"content": "B"})
            + both({}, {}, "stop")
            + DONE,
            {"n": 2},
        ),
        (
            ROLE + text("No", usage=usage(5, 1)) + finish(usage=usage(5, 1)) + trailer(5, 1) + DONE,
            {"stream_options": {"include_usage": True, "continuous_usage_stats": True}},
        ),
    ],
)
def test_healthy_streams_pass_byte_for_byte(body, request_members):
    assert is_untouched(body, **request_members)


def test_a_bare_stream_gets_its_envelope_and_role():
    heard = repaired(event({"choices": [{"delta": {"content": "Noon"}}]}) + DONE)
    assert (heard.content, heard.finish, heard.chunks[0]["model"]) == ("Noon", "stop", "m")


def test_an_opening_chunk_without_id_hands_its_fields_on():
    heard = repaired(event({"id": "", "choices": [], "prompt_filter_results": [1]}) + NOON)
    assert heard.chunks[0]["id"] == "chatcmpl-1" and heard.chunks[0]["prompt_filter_results"] == [1]


def test_progress_is_not_held_back():
    progress = event({**ENVELOPE, "choices": [], "prompt_progress": {"processed": 5}})
    released = released_after(
        progress + chunk({"role": "assistant"}, prompt_progress={"processed": 9})
    )
    assert len(released) == 2


def test_fields_after_the_finish_ride_on_it():
    heard = repaired(BODY + finish() + event({"choices": [], "cost": "0.1"}) + DONE)
    assert heard.chunks[-1]["cost"] == "0.1"


def test_choices_open_in_order():
    heard = repaired(text("B", index=1) + text("A") + finish(index=1) + END, n=2)
    assert [choice.content for choice in heard.choices] == ["A", "B"]


def test_an_index_that_counts_tokens_is_one_choice():
    heard = repaired("".join(text("x", index=index) for index in range(300)) + END)
    assert heard.content == "x" * 300


def test_an_absurd_choice_index_is_an_error():
    assert "index" in repaired(ROLE + text("x", index=10**9) + END, n=2).error["message"]


def test_content_parts_become_strings_and_lose_nothing():
    parts = [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Look"}]},
        {"type": "text", "text": "At "},
        {"type": "reference", "reference_ids": [4]},
    ]
    heard = repaired(ROLE + text(parts) + text("N").replace('"N"', "1.50") + text(0) + END)
    assert (heard.reasoning, heard.content) == ("Look", "At 1.500")
    assert b'"reference_ids":[4]' in heard.body


@pytest.mark.parametrize(
    ("halves", "joined"),
    [
        ((r"a\ud83c", r"\udf0ab"), "a🌊b"),
        ((r"\ud83c", "b"), "\ufffdb"),
        (("a", r"\ud83c"), "a\ufffd"),
    ],
)
def test_surrogate_halves_are_joined_or_replaced(halves, joined):
    heard = repaired(ROLE + "".join(text("X").replace("X", half) for half in halves) + END)
    assert heard.content == joined


def test_filler_goes_and_mixed_payloads_are_parted():
    choice = {"logprobs": {"content": ["once"]}}
    mixed = chunk({"reasoning_content": ".", "content": "Noon"}, choice=choice)
    delta = {
        "reasoning_content": "Hm",
        "content": "",
        "tool_calls": [],
        "function_call": {"name": "", "arguments": ""},
    }
    filled = chunk(delta)
    assert released_after(ROLE + filled + mixed)[1:] == [
        {"reasoning_content": "Hm"},
        {"reasoning_content": "."},
        {"content": "Noon"},
    ]
    assert repaired(ROLE + mixed + END).body.count(b"once") == 1


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        (DONE, "stop"),
        (finish(), "stop"),
        (finish("") + DONE, "stop"),
        (finish("null") + finish("eos_token") + DONE, "stop"),
        (finish("MAX_TOKENS") + DONE, "length"),
        (finish("SAFETY") + DONE, "content_filter"),
        (finish("length") + finish() + DONE, "length"),
        (finish("length") + finish("content_filter") + DONE, "content_filter"),
        (finish("tool_calls") + DONE, "stop"),
        (trailer(5, 9) + DONE, "length"),
    ],
)
def test_one_standard_finish(ending, reason):
    assert repaired(BODY + ending, max_tokens=9).finish == reason


def test_text_after_a_finish_voids_it():
    body = ROLE + chunk({"content": "No"}, "stop") + finish()
    body += chunk({"content": "on"}, "length") + DONE
    heard = repaired(body)
    assert (heard.content, heard.finish) == ("Noon", "length")


@pytest.mark.parametrize(
    "failing",
    [
        reply(BODY),
        reply(BODY, cut=True),
        reply(BODY + text("!")[:50]),
        reply(BODY + "data: [DO"),
        reply(BODY + finish("abort") + DONE),
        reply(BODY + finish() + event({"error": "late"}) + DONE),
        reply(ROLE + chunk({"content": "No"}, "stop") + chunk({"content": "on"}, "stop"), cut=True),
    ],
)
def test_a_failed_stream_never_ends_in_stop(failing):
    heard = repaired(failing)
    assert heard.content == "Noon" and heard.error and heard.finish is None


def test_a_cut_after_the_finish_does_no_harm():
    assert repaired(reply(BODY + finish() + trailer(5, 2)[:30], cut=True)).finish == "stop"


def test_silence_may_end_a_stream_only_when_all_choices_have_finished():
    script = begun(n=2).feed(BODY + finish()).wait(60)
    assert not script.report.ending
    assert not script.feed(text("B", index=1) + finish(index=1)).wait(4.9).report.ending
    assert script.wait(0.2).body.endswith(DONE.encode())


@pytest.mark.parametrize("asked", [{}, WITH_USAGE])
@pytest.mark.parametrize(
    "body",
    [
        BODY + finish() + trailer(5, 2, timings=7) + DONE,
        BODY + finish(usage=usage(5, 2), timings=7) + DONE,
        BODY + finish() + finish(usage=usage(5, 2), timings=7) + DONE,
        BODY + finish(choice={"usage": usage(5, 2)}, timings=7) + DONE,
        BODY
        + finish()
        + event({"usage": {"prompt_tokens": "5", "completion_tokens": 2.0}, "timings": 7})
        + DONE,
        text("No", usage=usage(5, 1))
        + text("on", usage={})
        + trailer(5, 2, timings=7)
        + finish(usage=usage(0, 0))
        + DONE,
    ],
)
def test_usage_comes_once_and_last_with_its_vendor_fields(body, asked):
    heard = repaired(body, **asked)
    assert json.dumps(heard.usage) == json.dumps(usage(5, 2)) and heard.chunks[-1]["timings"] == 7


def test_requested_usage_may_follow_done():
    assert repaired(NOON + trailer(5, 2), **WITH_USAGE).usage == usage(5, 2)


def test_usage_is_not_invented_and_not_lost_on_failure():
    assert repaired(NOON, **WITH_USAGE).usage is None
    assert repaired(reply(text("No", usage=usage(5, 1)), cut=True)).usage == usage(5, 1)


def test_a_stream_adds_up_to_a_completion():
    logprobs = [
        chunk({"content": token}, choice={"logprobs": {"content": [{"token": token}]}})
        for token in "ab"
    ]
    body = ROLE + text("Hm", key="reasoning") + "".join(logprobs)
    body += call(0, "c1", "tide", '{"a"') + call(0, arguments=":1}")
    whole = outcome(body + finish() + trailer(5, 2) + DONE, stream=False).after.completion
    function = {"name": "tide", "arguments": '{"a":1}'}
    message = {
        "role": "assistant",
        "content": "ab",
        "reasoning": "Hm",
        "tool_calls": [{"id": "c1", "type": "function", "function": function}],
    }
    choice = {
        "index": 0,
        "message": message,
        "logprobs": {"content": [{"token": "a"}, {"token": "b"}]},
        "finish_reason": "tool_calls",
    }
    assert whole == {
        **ENVELOPE,
        "object": "chat.completion",
        "choices": [choice],
        "usage": usage(5, 2),
    }


@pytest.mark.parametrize("is_streamed", [True, False])
def test_a_completion_is_taken_out_of_a_gateways_wrapper(is_streamed):
    wrapped = f'{{"data":{completion({"content": "Noon."})},"success":true}}'
    result = outcome(wrapped, stream=is_streamed)
    assert result.after.completion["choices"][0]["message"]["content"] == "Noon."
    assert result.repairs["framing"] == 1


def test_a_vendors_own_data_with_choices_is_no_wrapper():
    poll = json.loads(chunk({}).removeprefix("data: "))
    poll |= {"choices": [], "data": {"choices": ["Hull", "Leith"]}}
    script = Script().head().feed(ROLE, f"data: {json.dumps(poll)}\n\n", text("Noon"), END)
    assert b'"data":{"choices":["Hull","Leith"]}' in script.body
    assert "framing" not in script.report.repairs


def test_a_healthy_completion_needs_no_repair():
    message = {
        "content": "High tide is at noon today.",
        "reasoning_content": "Hm",
        "tool_calls": [],
        "refusal": None,
    }
    assert not outcome(completion(message, usage=usage(5, 2), timings={}), stream=False).repairs


@pytest.mark.parametrize("name", [name for name, rule in RULES.items() if rule.default])
def test_any_default_rule_can_be_turned_off(name):
    assert is_untouched(NOON, rules={name: False})
    body = text("<th", id="") + chunk({"content": "e"}, "eos") + DONE
    assert outcome(body, rules={name: False}).after.content == "<the"


def test_a_rule_that_raises_ends_the_stream_and_held_text_is_released(monkeypatch):
    feed = Role.feed

    def failing_feed(self, chunk):
        return 1 / 0 if chunk.body.get("poison") else feed(self, chunk)

    monkeypatch.setattr(Role, "feed", failing_feed)
    body = ROLE + text("No<|im") + chunk({}, poison=1) + END
    heard = repaired(body, rules={"special_tokens": True})
    assert heard.content == "No<|im" and heard.error["code"] == "internal"


CALLS = [{"id": "c1", "type": "function", "function": {"name": "clock", "arguments": "{}"}}]


@pytest.mark.parametrize("streamed", ["", text("No", "on")])
def test_what_comes_only_in_a_closing_message_becomes_deltas(streamed):
    message = {"role": "assistant", "content": "Noon", "tool_calls": CALLS}
    heard = repaired(ROLE + streamed + chunk({}, "tool_calls", choice={"message": message}) + DONE)
    assert (heard.content, heard.calls, heard.finish) == ("Noon", [("clock", {})], "tool_calls")


def test_a_closing_message_that_restates_the_deltas_is_untouched():
    last = chunk({}, "stop", choice={"message": {"content": "Noon", "reasoning": "Hm"}})
    assert is_untouched(BODY + last + DONE)


def test_each_of_several_results_after_the_finish_survives():
    results = "".join(chunk({}, choice={"filter": {"offset": offset}}) for offset in (1, 2))
    heard = repaired(BODY + finish() + results + DONE)
    filters = [each["choices"][0].get("filter") for each in heard.chunks[-2:]]
    assert filters == [{"offset": 1}, {"offset": 2}]


def test_a_choice_that_never_came_gets_no_finish():
    body = "".join(chunk({"content": "a"}, "stop", index=index) for index in (0, 2))
    assert repaired(body + DONE, n=3).error["code"] == "missing_choice"


def test_logprobs_without_any_value_become_null():
    hollow = {"logprobs": {"tokens": None, "token_logprobs": None}}
    assert (
        b"token_logprobs" not in repaired(ROLE + chunk({"content": "Hi"}, choice=hollow) + END).body
    )
    filled = {"logprobs": {"tokens": ["Hi"], "token_logprobs": [-0.1]}}
    assert is_untouched(ROLE + chunk({"content": "Hi"}, choice=filled) + END)


@pytest.mark.parametrize(("asked", "count"), [({}, 1), ({"n": 2}, 2)])
def test_a_call_in_a_second_choice_joins_the_first_unless_two_were_asked_for(asked, count):
    entry = {"id": "c1", "type": "function", "function": {"name": "clock", "arguments": "{}"}}
    messages = [{"content": "Let me look."}, {"content": None, "tool_calls": [entry]}]
    choices = [
        {"index": index, "message": {"role": "assistant", **message}, "finish_reason": "tool_calls"}
        for index, message in enumerate(messages)
    ]
    body = json.dumps({**ENVELOPE, "object": "chat.completion", "choices": choices})
    got = json.loads(outcome(body, stream=False, tools=TOOLS, **asked).body)["choices"]
    assert len(got) == count
    assert got[0]["message"]["content"] == "Let me look."
    assert got[-1]["message"]["tool_calls"] == [entry]
