"""What one request's refusal does to later requests, which may be another client's."""

import tomllib

import pytest

from proxy.config.loading import build
from proxy.core.mends import MENDS
from proxy.core.session.memory import Memory
from proxy.core.session.observer import Observer
from tests.core.test_mends import ASK, DEVELOPER, NO_ROLE, no_developer, roles, talk
from tests.support.events import END, ROLE, WITH_USAGE, text
from tests.support.offline import policy_of

RESPELLING = [
    "developer_role",
    "empty_members",
    "null_content",
    "content_parts",
    "call_ids",
    "empty_tools",
    "tool_defaults",
    "json_object",
    "max_completion_tokens",
    "unknown_fields",
]
WITH_PHRASES = [name for name, mend in MENDS.items() if mend.example.refusal]
LATE_SYSTEM = [ASK, {"role": "system", "content": "Use metres."}]
CUT_CALL = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"function": {"name": "sh", "arguments": "ls -l"}}],
}


def takes_all(body):
    return None


def once(said):
    """A server that refuses one request in these words, whatever it holds."""
    refusals = [said]
    return lambda body: refusals and refusals.pop()


def no_late_system(body):
    return "system" in roles(body)[1:] and "System message must be at the beginning"


def taught(*names):
    memory = Memory()
    for name in names:
        example = MENDS[name].example
        assert tuple(
            talk(once(example.refusal), memory=memory, **example.request).report.mends
        ) == (name,)
    return memory


class Log(Observer):
    def __init__(self):
        self.lines = []

    def advised(self, advice):
        self.lines.append(advice)


@pytest.mark.parametrize("name", WITH_PHRASES)
def test_only_a_mend_that_keeps_the_meaning_runs_ahead(name):
    script = talk(takes_all, memory=taught(name), **MENDS[name].example.request)
    assert tuple(script.report.mends) == ((name,) if name in RESPELLING else ())


@pytest.mark.parametrize(
    ("said", "members"),
    [
        ('Unknown name "stream_options"', WITH_USAGE),
        ('Unknown name "store"', {"store": True}),
        ('Unknown name "parallel_tool_calls"', {"parallel_tool_calls": True}),
        ('Unknown name "max_completion_tokens"', {"max_completion_tokens": 9, "max_tokens": 5}),
        (
            "Content as a list is only supported for user messages",
            {"messages": [{"role": "assistant", "content": [{"type": "text", "text": "a"}] * 2}]},
        ),
    ],
)
def test_a_mend_that_often_keeps_the_meaning_waits_where_it_does_not(said, members):
    memory = Memory()
    assert talk(once(said), memory=memory, **members).report.mends
    assert tuple(talk(takes_all, memory=memory, **members).report.mends) == ()


@pytest.mark.parametrize("status", [400, 422, 500])
def test_a_waiting_mend_is_tried_when_the_request_is_blamed_in_unknown_words(status):
    memory = taught("system_first")
    script = talk(once("Invalid payload"), memory=memory, status=status, messages=LATE_SYSTEM)
    assert (script.report.outcome, *script.report.mends) == ("ok", "system_first")


@pytest.mark.parametrize(
    ("status", "said"),
    [(500, "Out of memory"), (429, "Slow down"), (503, "Busy"), (400, "Prompt is too long")],
)
def test_a_waiting_mend_is_not_tried_on_a_failure_of_another_kind(status, said):
    script = talk(once(said), memory=taught("system_first"), status=status, messages=LATE_SYSTEM)
    assert (len(script.asked), script.report.ending.message) == (1, said)


def test_a_waiting_mend_is_not_tried_on_a_refusal_that_another_mend_cures():
    memory = taught("history_arguments")
    script = talk(once(NO_ROLE), memory=memory, messages=[*DEVELOPER, CUT_CALL])
    assert tuple(script.report.mends) == ("developer_role",)


def test_the_limit_and_the_effort_change_only_for_a_refusal_about_them():
    memory = taught("limit_too_large", "reasoning_effort", "system_first")
    script = talk(
        no_late_system,
        memory=memory,
        messages=LATE_SYSTEM,
        max_tokens=9000,
        reasoning_effort="none",
    )
    assert tuple(script.report.mends) == ("system_first",)


def test_each_lesson_expires_by_itself():
    memory = Memory()
    talk(once('Unknown name "store"'), memory=memory, store=False, now=0)
    talk(once('Unknown name "n"'), memory=memory, n=1, now=3000)
    talk(no_developer, memory=memory, messages=DEVELOPER, now=3000)
    mends = memory.recall("u0", "m", 3599).mends
    assert mends == {"unknown_fields": ("store", "n"), "developer_role": ()}
    assert memory.recall("u0", "m", 3600).mends == {"unknown_fields": ("n",), "developer_role": ()}
    assert memory.recall("u0", "m", 6600).mends == {}


def test_the_lessons_of_a_model_are_bounded():
    memory = Memory()
    for number in range(200):
        memory.note_mends("u", "m", 1, {"unknown_fields": (f"field{number}",)})
    newest = tuple(f"field{number}" for number in range(72, 200))
    assert memory.recall("u", "m", 0).mends["unknown_fields"] == newest


@pytest.mark.parametrize("name", sorted({*WITH_PHRASES} - {*RESPELLING, "prompt_tools"}))
def test_the_log_names_once_the_setting_that_saves_the_round_trip(name):
    example, memory, log = MENDS[name].example, Memory(), Log()
    for _ in range(3):
        talk(once(example.refusal), memory=memory, observers=[log], **example.request)
    (line,) = log.lines
    assert MENDS[name].effect_when_always_on in line
    setting = line.rpartition("the upstream's table: ")[2]
    config = build(tomllib.loads(f'[upstreams.a]\nurl = "a"\n{setting}'))
    policy = config.first.for_model("m").policy
    assert tuple(talk(takes_all, policy, **example.request).report.mends) == (name,)


def test_a_mend_that_is_set_runs_ahead_with_what_it_has_learnt():
    def wants_a_space(body):
        return not body["messages"][0].get("reasoning_content") and "reasoning_content is missing"

    config = build({"upstreams": {"a": {"url": "a", "mends": {"reasoning_required": True}}}})
    policy = config.first.policy
    memory, log = Memory(), Log()
    scripts = [
        talk(wants_a_space, policy, memory, observers=[log], messages=[CUT_CALL]) for _ in range(2)
    ]
    assert [len(script.asked) for script in scripts] == [2, 1]
    assert log.lines == []


def test_the_log_is_silent_where_no_round_trip_is_to_be_saved():
    log = Log()
    talk(no_developer, observers=[log], messages=DEVELOPER)
    policy = build({"upstreams": {"a": {"url": "a", "api": "ollama"}}}).first.policy
    script = talk(takes_all, policy, observers=[log], messages=[CUT_CALL])
    assert tuple(script.report.mends) == ("history_arguments",)
    assert log.lines == []


@pytest.mark.parametrize("model", ["strict*", "strict?", "strict[0-9]"])
def test_a_setting_for_a_clients_model_name_fits_no_other_model(model):
    log = Log()
    answer = ROLE + text("<think>", "Hm", "</think>", "Noon") + END
    talk(no_late_system, observers=[log], answer=answer, model=model, messages=LATE_SYSTEM)
    mend, hint = (line.rpartition("the upstream's table: ")[2] for line in log.lines)
    upstream = build(tomllib.loads(f'[upstreams.a]\nurl = "a"\n{mend}\n{hint}')).first
    assert upstream.for_model("strict9") is upstream
    expected = policy_of(rules={"think_tags": True}, mends={"system_first": True})
    assert upstream.for_model(model).policy == expected


@pytest.mark.parametrize(
    ("words", "field"),
    [
        ("invalid temperature: only 1 is allowed for this model", "temperature"),
        ('invalid thinking.type: "enabled" (allowed: adaptive, disabled)', "thinking"),
    ],
)
def test_the_log_names_once_the_line_that_drops_a_refused_field(words, field):
    members = {"messages": [ASK], "temperature": 0.8, "thinking": {"type": "enabled"}}
    memory, log = Memory(), Log()
    for _ in range(2):
        assert talk(lambda body: words, memory=memory, observers=[log], **members).status == 400
    (line,) = log.lines
    setting = line.rpartition("leaves it out: ")[2]
    config = build(tomllib.loads(f'[upstreams.a]\nurl = "a"\n{setting}'))
    assert config.first.for_model("m").rewrite.drop == (field,)


@pytest.mark.parametrize(
    "words",
    [
        "The last of the messages must be the user's, for this model.",
        "The prompt is too long for the context, whatever the seed.",
        "Rate limit reached for this seed.",
        'No. Request: {"seed": 7, "messages": []}',
    ],
)
def test_no_field_is_blamed_for_a_refusal_of_something_else(words):
    log = Log()
    talk(lambda body: words, observers=[log], messages=[ASK], seed=7, user="ann")
    assert not log.lines
