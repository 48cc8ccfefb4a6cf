"""Refusals in words that no mend knows."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.core.mends.mender import MAX_ROUNDS
from proxy.core.session.chat_planner import LONG_WORK_SECONDS
from proxy.core.session.memory import Memory
from tests.core.test_mend_memory import Log
from tests.core.test_mends import ASK, DEVELOPER, conversations, roles, talk
from tests.support.events import ROLE, WITH_USAGE, event, text, tool
from tests.support.offline import Script, policy_of
from tests.support.restrictions import RESTRICTIONS

NO = "The harbour master says no."
BRIEF = {"role": "system", "content": "Be brief."}
LATE_SYSTEM = [BRIEF, ASK, {"role": "system", "content": "Use metres."}]


def refusing(*restrictions):
    return lambda body: any(RESTRICTIONS[name](body) for name in restrictions) and NO


def words_in(body):
    return set(re.findall(r"word\d+", json.dumps(body)))


@settings(max_examples=300)
@given(conversations(), st.sets(st.sampled_from(sorted(RESTRICTIONS))))
def test_any_conversation_is_answered_under_any_restrictions_and_all_its_words_arrive(body, names):
    body["messages"].append(ASK)
    settings = {"seed": 7, "max_tokens": 64, "reasoning_effort": "low", "temperature": 0}
    script = talk(refusing(*names), **body, **settings, **WITH_USAGE)
    assert script.report.outcome == "ok"
    assert words_in(script.asked[-1]) == words_in(body)
    assert settings.items() <= script.asked[-1].items()
    assert len({json.dumps(asked) for asked in script.asked}) == len(script.asked)


@pytest.mark.parametrize("status", [200, 400, 404, 422, 500])
def test_the_first_guess_has_all_other_spellings(status):
    messages = [*DEVELOPER, ASK]
    script = talk(refusing("two in a row"), status=status, messages=messages, store=False)
    assert len(script.asked) == 2
    names = ["developer_role", "empty_members", "alternating_roles"]
    assert script.report.mends == dict.fromkeys(names, "guess")


def test_each_later_guess_adds_one_mend_the_least_harmful_first():
    script = talk(lambda body: NO, messages=LATE_SYSTEM, **WITH_USAGE)
    assert [(roles(body), "stream_options" in body) for body in script.asked] == [
        (["system", "user", "system"], True),
        (["system", "user"], True),
        (["system", "user"], False),
        (["user"], False),
    ]


def test_a_plain_request_is_asked_once():
    assert len(talk(lambda body: NO, messages=[ASK], temperature=0.2).asked) == 1


@given(conversations())
def test_the_guesses_have_an_end_and_leave_no_trace(body):
    refusals = iter(f"Refusal {number}" for number in range(99))
    script = talk(lambda body: next(refusals), **body)
    assert len(script.asked) <= 1 + MAX_ROUNDS
    assert script.report.ending.message == "Refusal 0"


@pytest.mark.parametrize(
    ("status", "said"),
    [
        *((status, NO) for status in (401, 402, 403, 408, 413, 429, 502, 503, 504)),
        (404, "model 'm' not found"),
        (400, "Invalid model name passed in model=m"),
        (404, "404 page not found"),
        (400, "Model Not Exist"),
        (400, "Prompt contains 40000 tokens and 0 draft tokens, too large for model with 32768"),
        (500, "error loading model: out of memory"),
        (500, "model runner has unexpectedly stopped"),
        (400, "the request exceeds the available context size"),
        (500, "litellm.RateLimitError: try again"),
        (400, "The prompt triggered our content management policy"),
        (500, "image input is not supported - hint: you may need to provide the mmproj"),
        (200, "CUDA error: misaligned address"),
        (200, "The server is overloaded"),
    ],
)
def test_no_guess_follows_an_error_with_another_cause(status, said):
    assert len(talk(lambda body: said, status=status, messages=DEVELOPER).asked) == 1


@pytest.mark.parametrize(("seconds", "asked"), [(LONG_WORK_SECONDS - 1, 2), (LONG_WORK_SECONDS, 1)])
def test_no_guess_follows_long_work(seconds, asked):
    script = Script(messages=DEVELOPER).wait(seconds).head(500).feed(NO).end()
    assert len(script.calls) == asked


def test_no_guess_follows_output_or_a_cut():
    after_text = Script(messages=DEVELOPER).head().feed(ROLE, text("No"), event({"error": NO}))
    cut = Script(messages=DEVELOPER).head().feed(ROLE).end()
    assert (len(after_text.calls), len(cut.calls)) == (1, 1)


@pytest.mark.parametrize("cause", ["Prompt is too long", "Images are not supported"])
def test_a_cause_that_a_guess_brings_out_reaches_the_client(cause):
    script = talk(lambda body: NO if "developer" in roles(body) else cause, messages=DEVELOPER)
    assert (len(script.asked), script.report.ending.message) == (2, cause)


def test_an_error_in_the_midst_of_a_guessed_answer_is_its_own():
    answer = ROLE + text("No") + event({"error": "Gave up."})
    script = talk(refusing("developer"), answer=answer, messages=DEVELOPER)
    assert script.report.ending.message == "Gave up."


@pytest.mark.parametrize("mends", [False, {"system_first": False}])
def test_a_mend_that_is_off_is_not_guessed(mends):
    script = talk(refusing("late system"), policy_of(mends=mends), messages=LATE_SYSTEM)
    assert script.report.ending.message == NO


def test_a_gateway_that_only_seems_to_be_ovai_gets_its_guesses():
    caller = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "tide"}}]}
    script = Script(model="gemini-3", messages=[*DEVELOPER, caller], tools=[tool("tide")])
    script.head(400).feed(json.dumps({"error": NO})).end().head(404).feed("{}").end()
    assert [call.path for call in script.calls] == [None, "/api/chat", None]
    assert roles(json.loads(script.calls[-1].body))[0] == "system"


def tries(memory, *servers, messages=DEVELOPER):
    return [len(talk(server, memory=memory, messages=messages).asked) for server in servers]


def test_a_guess_is_remembered_when_it_has_worked_twice():
    memory = Memory()
    strict = refusing("developer")
    assert tries(memory, strict, strict) == [2, 2]
    script = talk(strict, memory=memory, messages=DEVELOPER)
    assert (len(script.asked), script.report.mends) == (1, {"developer_role": "memory"})


def test_lucky_retries_are_no_lesson():
    def fails_once():
        refusals = [NO]
        return lambda body: refusals and refusals.pop()

    memory = Memory()
    assert tries(memory, fails_once(), refusing(), fails_once()) == [2, 1, 2]
    assert talk(refusing(), memory=memory, messages=DEVELOPER).report.mends == {}


def test_a_guess_that_gives_something_up_teaches_nothing_and_is_logged_once():
    memory = Memory()
    log = Log()
    for _ in range(3):
        messages = [*DEVELOPER, BRIEF]
        talk(refusing("late system"), memory=memory, observers=[log], messages=messages)
    assert memory.recall("u0", "m", 0).mends == {}
    (line,) = log.lines
    assert "may not be needed: alternating_roles." in line
    assert line.endswith('per_model."m".mends.system_first = true')


def test_a_setting_that_would_not_help_is_not_advised():
    log = Log()
    messages = [ASK | {"timestamp": 1}]
    talk(lambda body: "timestamp" in body["messages"][0] and NO, observers=[log], messages=messages)
    (line,) = log.lines
    assert "unknown_fields" in line and "= true" not in line


def test_the_advice_names_the_last_guess_and_comes_again_for_another():
    memory = Memory()
    log = Log()
    messages = [ASK, ASK]
    options = {"stream_options": {"include_usage": True}}
    for server in (
        lambda body: "stream_options" in body and "No.",
        lambda body: len(body["messages"]) > 1 and "No.",
    ):
        talk(server, memory=memory, observers=[log], messages=messages, **options)
    first, second = log.lines
    assert "mends.unknown_fields = true" in first
    assert "mends.alternating_roles = true" in second


def test_what_is_learnt_does_not_trip_over_a_malformed_request():
    memory = Memory()
    tries(memory, refusing("developer"))
    assert talk(lambda body: None, memory=memory, messages=["Hi"]).report.outcome == "ok"


def test_a_limit_is_restored_when_the_refusal_only_seemed_to_be_about_it():
    def check(body):
        return "developer" in roles(body) and "A role exceeds the maximum of 1024."

    script = talk(check, messages=DEVELOPER, max_tokens=1024)
    assert script.status == 200
    assert script.asked[-1]["max_tokens"] == 1024


def test_labels_are_guessed_before_the_system_role_goes():
    script = talk(lambda body: "user" in body and NO, messages=[BRIEF, ASK], user="ann")
    assert script.asked[-1]["messages"] == [BRIEF, ASK]


@pytest.mark.parametrize("said", [NO, "messages.0 : property 'timestamp' is unsupported"])
def test_a_chat_uis_own_members_leave_the_messages(said):
    def check(body):
        return "timestamp" in body["messages"][0] and said

    script = talk(check, messages=[ASK | {"timestamp": 1}])
    assert (script.status, script.asked[-1]["messages"]) == (200, [ASK])


@pytest.mark.parametrize(
    ("field", "value", "status", "said"),
    [
        ("top_p", 1.0, 422, "Input validation error: `top_p` must be > 0.0 and < 1.0"),
        ("max_tokens", 32000, 400, "max_tokens参数非法"),
        ("tools", [tool("tide")], 404, "No endpoints found that support tool use."),
    ],
)
def test_a_refusal_is_mended_by_its_subject(field, value, status, said):
    script = talk(
        lambda body: field in body and said, status=status, messages=[ASK], **{field: value}
    )
    assert script.status == 200


def test_the_users_words_in_an_error_are_not_its_cause():
    said = "[{'msg': 'Bad role', 'input': {'content': 'My prompt is too long; model not found'}}]"
    script = talk(lambda body: "developer" in roles(body) and said, messages=DEVELOPER)
    assert script.status == 200


def test_ollamas_500_for_an_image_becomes_a_400():
    said = "this model is missing data required for image input"
    assert talk(lambda _: said, status=500, messages=[ASK]).status == 400
