"""What real providers send keeps its members, its cuts, and the kind of its failure."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.decode import errors
from proxy.core.model.request import Rewrite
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
    event,
    finish,
    text,
    usage,
)
from tests.support.offline import (
    Script,
    begun,
    chat_request,
    is_untouched,
    outcome,
    policy_of,
    repaired,
    sent,
)
from tests.support.strict_client import Heard

PHRASE = "The tide is high at noon"
NOTES = "".join(event({"choices": [{"delta": {"reasoning_content": note}}]}) for note in "load")

kinds = st.lists(st.sampled_from(["blank", "text", "no choice", "usage"]), max_size=4)
endings = st.lists(st.sampled_from(["finish", "finish", "blank", "no choice", "usage"]), max_size=4)
places = st.sampled_from(
    ["top", "nested", "choice", "delta", "usage", "service_tier", "system_fingerprint", None]
)


@given(
    kinds,
    endings,
    st.lists(places, min_size=9, max_size=9),
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_every_value_that_goes_in_comes_out(
    middle, ending, places, asks_usage, fails, has_text_rules
):
    events, values = [ROLE], []
    for number, (kind, place) in enumerate(zip([*middle, "finish", *ending], places, strict=False)):
        choice = {
            "index": 0,
            "delta": {"content": " <"} if kind == "text" else {},
            "finish_reason": None,
        }
        choice["finish_reason"] = "stop" if kind == "finish" else None
        body = {**ENVELOPE, "choices": [] if kind in ("no choice", "usage") else [choice]}
        body |= {"usage": usage(5, number)} if kind == "usage" or place == "usage" else {}
        holders = {
            "top": body,
            "nested": {},
            "choice": choice,
            "delta": choice["delta"],
            "usage": body.get("usage"),
        }
        if place in holders and (body["choices"] or place not in ("choice", "delta")):
            holders[place][f"key{number}"] = f"value{number}"
            body |= {"vendor": holders[place]} if place == "nested" else {}
            values.append(f"value{number}")
        elif place in ("service_tier", "system_fingerprint") and place not in "".join(events):
            body[place] = f"value{number}"
            values.append(f"value{number}")
        events.append(event(body))
    rules = dict.fromkeys(["special_tokens", "think_tags"], has_text_rules)
    last = event({"error": {"message": "no"}}) if fails else DONE
    members = WITH_USAGE if asks_usage else {}
    heard = repaired("".join(events) + last, rules=rules, mends=False, **members)
    body = heard.body.decode()
    assert [value for value in values if value not in body] == []


def test_usage_beside_an_error_is_kept():
    heard = repaired(ROLE + text("No") + chunk({}, error={"message": "limit"}, usage=usage(5, 271)))
    assert (heard.usage, heard.error["message"]) == (usage(5, 271), "limit")


def test_the_client_gets_its_usage_chunk_though_the_option_is_dropped():
    assert chat_request(**WITH_USAGE).rewritten(Rewrite(drop=("stream_options",)), "m").wants_usage


def test_members_that_clients_need_or_choke_on():
    beside = chunk(
        {
            "reasoning_content": "",
            "tool_calls": [
                {"index": 0, "id": "c1", "type": "function", "function": {"name": "clock"}}
            ],
        }
    )
    null_type = chunk({"tool_calls": [{"index": 0, "type": None, "function": {"arguments": "{}"}}]})
    body = repaired(ROLE + beside + null_type + END_CALLS, tools=TOOLS).body
    assert b'"reasoning_content": ""' in body
    assert b'"type": null' not in body
    assert b'"type":null' not in body


def test_a_finish_keeps_its_cause_and_survives_an_audio_expiry():
    audio = chunk({"audio": {"expires_at": 5}})
    heard = repaired(ROLE + text("No") + finish("content_filter: RUDE") + audio + DONE)
    assert heard.finish == "content_filter"
    assert b"RUDE" in heard.body
    assert b"expires_at" in heard.body


def test_a_name_loses_leaked_markup_and_nothing_else():
    heard = repaired(ROLE + call(0, "c1", "clock</arg_value>", "{}") + END_CALLS, tools=TOOLS)
    assert heard.calls == [("clock", {})]
    assert is_untouched(ROLE + call(0, "c1", "clock-value", "{}") + END_CALLS, tools=TOOLS)


def test_a_large_delta_whose_successor_is_there_leaves_as_it_came():
    assert is_untouched(ROLE + text(PHRASE, " and low at six") + END)
    heard = repaired(ROLE + text(PHRASE, ".") + END, rules={"split_content": {"every": True}})
    assert len(heard.deltas) == 7


def test_more_content_sends_the_rest_of_a_large_delta_at_once_and_whole():
    script = begun().feed(ROLE + text(PHRASE)).wait(0.02).feed(text("."), END)
    assert Heard(script.body).deltas == ["The", " tide", " is high at noon", "."]


def test_a_delta_with_unknown_members_is_not_split():
    body = ROLE + chunk({"content": PHRASE, "extra_content": {"google": {"thought": True}}}) + END
    assert is_untouched(body, rules={"split_content": {"every": True}})
    assert len(repaired(ROLE + chunk({"content": PHRASE, "refusal": None}) + END).deltas) == 6


@pytest.mark.parametrize(
    "failing",
    [
        chunk({"content": "on"}, choice={"error": {"message": "died"}}),
        text("on", error_message="died"),
        text("on") + 'data: {"message":"died"}\nevent: error\n\n',
    ],
)
def test_an_error_never_ends_in_stop(failing):
    heard = repaired(ROLE + text("No") + failing + DONE)
    assert (heard.content, heard.finish, heard.error["message"]) == ("Noon", None, "died")


@pytest.mark.parametrize(
    ("error", "status"),
    [
        ({"message": "x", "code": "429"}, 429),
        ({"message": "x", "code": "rate_limit_exceeded", "type": "invalid_request_error"}, 429),
        ({"message": "x", "status": "INVALID_ARGUMENT"}, 400),
        ({"message": "x", "type": "authentication_error"}, 401),
        ({"message": "x", "type": "overloaded_error"}, 503),
        ({"message": "model 'q' not found"}, 404),
        ({"message": "Rate limit reached: too many tokens per minute"}, 429),
        ({"message": "The model has crashed."}, 502),
        ({"message": "context canceled"}, 502),
        ({"message": "max retries exceeded: context canceled"}, 502),
        ({"message": "code = DeadlineExceeded desc = context deadline exceeded"}, 504),
        ({"message": "Too many tokens, please wait before trying again."}, 429),
        ({"message": "Request too large for model x on tokens per minute (TPM)"}, 429),
        ({"message": "Image is too large for the model"}, 502),
        (
            {"message": "max_tokens is too large for this model", "type": "invalid_request_error"},
            400,
        ),
        (
            {
                "message": "failed to load model: context size 131072 "
                "is too large for available VRAM"
            },
            502,
        ),
        ({"message": "CUDA error: operation not supported"}, 502),
        ({"message": "error loading model: tensor 'output' not found"}, 502),
        ({"message": "rpc error: context deadline exceeded"}, 504),
    ],
)
def test_an_error_before_any_output_gets_the_status_that_it_implies(error, status):
    failure = outcome(event({"error": error})).after.failure
    assert (failure.status, failure.code) == (status, error.get("code"))


@pytest.mark.parametrize("status", [None, 400, 500])
@pytest.mark.parametrize(
    "message",
    [
        "Context size has been exceeded.",
        "the request exceeds the available context size, try increasing it",
        "This model's maximum context length is 4096 tokens. "
        "However, your messages resulted in 5000 tokens.",
        "prompt is too long: 210000 tokens > 200000 maximum",
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
        "the input length exceeds the context length",
        "Input is too long for requested model.",
        "Range of input length should be [1, 30720]",
        "Prompt exceeds max length",
        "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
        "The decoder prompt (length 5000) is longer than the maximum model length of 4096.",
        "Trying to keep the first 5000 tokens when context the overflows.",
        "Requested tokens (5000) exceed context window of 4096",
        "Error: the model is loaded with a context length that is too small. "
        "Try to load the model with a larger one.",
        "Failed to create completion: context size has been exceeded",
    ],
)
def test_a_context_overflow_has_one_status_and_code(message, status):
    failure = errors.from_value({"error": {"message": message, "code": status}}, status)
    assert failure.status == 400
    assert failure.code == "context_length_exceeded"
    assert failure.message == message


@pytest.mark.parametrize(("status", "given"), [(500, 500), (400, 400), (None, 502)])
@pytest.mark.parametrize(
    "cause",
    [
        "failed to load model",
        "error loading model",
        "could not load model: rpc error",
        "Unable to load the model",
        "Model load failed",
        "Loading qwen3 failed",
        "the model could not be loaded",
        "failed to initialize the context",
        "failed to allocate buffer for kv cache",
        "CUDA out of memory",
        "Engine failed to start",
        "Engine core initialization failed",
        "model requires more system memory (9 GiB) than is available (4 GiB)",
    ],
)
def test_a_failed_load_that_mentions_the_context_is_no_overflow(cause, status, given):
    error = {"error": {"message": f"{cause}: the context size exceeds what fits"}}
    failure = errors.from_value(error, status)
    assert (failure.status, failure.code) == (given, None)


def test_a_real_status_and_code_stay():
    refusal = {"error": {"message": "Prompt is too long", "type": "t", "code": "too_large"}}
    body = json.dumps(refusal).encode()
    failure = errors.from_response(413, body)
    assert (failure.status, failure.code, failure.raw) == (413, "too_large", body)


def test_llama_swaps_notes_switch_no_rule_off():
    body = NOTES + ROLE + text("<think") + text("Hm", key="reasoning_content") + text("Noon") + END
    granite = repaired(body)
    rules = {"think_tags": {"starts_inside": True}}
    inside = repaired(NOTES + ROLE + text("Hm</think>Noon") + END, rules=rules)
    assert granite.reasoning == inside.reasoning == "loadHm"
    assert granite.content == inside.content == "Noon"


def test_a_bare_servers_own_reasoning_is_no_note():
    bare = NOTES + event({"choices": [{"delta": {"content": "Noon"}}]}) + DONE
    assert repaired(bare, rules={"think_tags": {"starts_inside": True}}).content == "Noon"


def test_granite_finds_its_template_behind_llama_swap():
    script = Script(policy_of("granite"), model="ibm/granite")
    script.head(404).end()
    script.head().feed('{"prompt":"p"}').end()
    paths = [each.path for each in script.calls]
    assert paths == ["/apply-template", "/upstream/ibm/granite/apply-template", "/v1/completions"]
    assert len(Script(policy_of("granite"), model="../x").head(404).end().calls) == 1


def test_granite_keeps_the_think_block_for_a_client_that_asks():
    said = ROLE + text("<think", ">", "Hm\n", "</think>", "<response>", "Noon", "</response>") + END
    heard = repaired(said, profile="granite", reasoning_format="none")
    assert (heard.content, heard.reasoning) == ("<think>Hm\n</think>Noon", "")


@pytest.mark.parametrize(
    ("asked", "count"), [({}, 20), ({"top_logprobs": 0}, 0), ({"top_logprobs": 3}, 3)]
)
def test_top_logprobs_on_the_raw_route(asked, count):
    script = Script(policy_of("granite"), logprobs=True, **asked)
    script.head().feed('{"prompt":"p"}').end()
    assert json.loads(script.calls[1].body)["n_probs"] == count


def test_ovai_is_asked_unstreamed_with_tools_and_with_strings_in_its_history():
    made = {
        "role": "assistant",
        "tool_calls": [{"function": {"name": "tide", "arguments": '{"port":"","days":2}'}}],
    }
    native = sent(profile="ovai", tools=TOOLS, messages=[made])
    assert native["stream"] is False
    arguments = native["messages"][0]["tool_calls"][0]["function"]["arguments"]
    assert arguments == {"port": "", "days": "2"}
