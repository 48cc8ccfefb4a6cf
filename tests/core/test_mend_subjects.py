"""Mends for a refusal that is about the limit, the effort or a feature, in any wording."""

import json

import pytest

from proxy.core.decode import errors
from proxy.core.mends.mender import Mender
from proxy.core.model.request import ChatRequest
from proxy.core.session.memory import Memory
from tests.core.test_mend_memory import Log
from tests.core.test_mends import ASK, roles, talk
from tests.support.events import END, ROLE, text, tool
from tests.support.offline import policy_of
from tests.support.strict_client import Heard

TOOLS = [tool("tide", ["port"], port="string"), tool("clock")]
WRITTEN = (
    ROLE + text('<tool_call>{"name": "tide", "arguments": {"port": "Hull"}}</tool_call>') + END
)
SCHEMA = {"type": "json_schema", "json_schema": {"schema": {"required": ["high_water"]}}}
NO_TOOLS = "registry.ollama.ai/library/m:latest does not support tools"
SGLANG = (
    "Requested token count exceeds the model's maximum context length of 8192 tokens. You requested"
    " a total of {total} tokens: {prompt} tokens from the input messages and {limit} tokens for the"
    " completion."
)


def failure_of(said, status=400):
    error = {"message": said, "code": status, "type": "server_error"}
    return errors.from_response(status, json.dumps({"error": error}).encode())


def after(said, status=400, **body):
    """The request after that refusal, or None if no mend fits it."""
    mender = Mender(ChatRequest(body), policy_of().allowed_mends, {})
    return mender.request.body if mender.mend_for(failure_of(said, status)) else None


TOO_LARGE = [
    "max_tokens=32000 cannot be greater than max_model_len=8192. Please request fewer.",
    "max_completion_tokens is too large: 32000. This model supports at most 8192 tokens.",
    SGLANG.format(total=33000, prompt=1000, limit=32000),
    "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
    "max_tokens must be at least 1 and at most 8192",
    "32,000 is more than I can say",
]


@pytest.mark.parametrize("said", TOO_LARGE)
@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
def test_a_limit_that_is_too_large_is_dropped_and_is_no_overflow(said, field):
    assert after(said, seed=7, **{field: 32000}) == {"seed": 7}
    assert failure_of(said).code != "context_length_exceeded"


@pytest.mark.parametrize(
    ("said", "status", "limit"),
    [
        (SGLANG.format(total=9100, prompt=9000, limit=100), 400, 100),
        ("request (5000 tokens) exceeds the available context size (4096 tokens)", 400, 4096),
        ("max_tokens must be at least 16", 400, 1),
        ("Error code: 500. No.", 500, 500),
        ("Failed at line 64", 400, 64),
        ("Rate limit reached. Reduce max_tokens.", 429, 32000),
        ("This request requires more credits, or fewer max_tokens.", 402, 32000),
        ("No. {'input': {'max_tokens': 900, 'messages': []}}", 400, 900),
        ('No: {"max_tokens": 900, "messages": [{"role": "user"}]}', 400, 900),
    ],
)
def test_a_limit_stays_where_dropping_it_is_no_cure(said, status, limit):
    assert after(said, status, max_tokens=limit) is None


def test_a_prompt_that_is_the_larger_part_is_an_overflow():
    said = SGLANG.format(total=9000, prompt=8000, limit=1000)
    assert failure_of(said).code == "context_length_exceeded"
    assert after(said, max_tokens=1000) == {}


def test_a_limit_that_means_none_is_dropped():
    assert after("max_tokens must be at least 1, got -1.", max_tokens=-1) == {}


@pytest.mark.parametrize(
    ("said", "field", "renamed"),
    [
        ("Say max_completion_tokens here.", "max_tokens", "max_completion_tokens"),
        ("What is max_completion_tokens?", "max_completion_tokens", "max_tokens"),
    ],
)
def test_a_limit_under_the_wrong_name_is_renamed(said, field, renamed):
    assert after(said, **{field: 64}) == {renamed: 64}


@pytest.mark.parametrize(
    ("said", "sent"),
    [
        ("reasoning_effort must be one of low, medium, high, got 'minimal'.", "low"),
        ("Input should be 'medium' or 'high', not 'minimal'", "medium"),
        ('"m" does not support thinking', None),
        ("{'message': 'Bad reasoning effort', 'param': None}", None),
    ],
)
def test_an_effort_is_mended_in_any_wording(said, sent):
    assert after(said, reasoning_effort="minimal").get("reasoning_effort") == sent


@pytest.mark.parametrize("said", ["Demand is high.", "Bad reasoning_content in turn 2"])
def test_an_effort_stays_for_a_refusal_about_something_else(said):
    assert after(said, reasoning_effort="high") is None


def test_an_effort_that_is_refused_twice_goes():
    def ollama(body):
        if body.get("reasoning_effort") == "minimal":
            return "invalid reasoning value: 'minimal' (must be high, medium, low, or none)"
        return "reasoning_effort" in body and "m does not support thinking"

    asked = talk(ollama, reasoning_effort="minimal").asked
    assert [body.get("reasoning_effort") for body in asked] == ["minimal", "low", None]


@pytest.mark.parametrize(
    "said",
    [
        NO_TOOLS,
        "tools param requires --jinja flag",
        '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set',
        "No endpoints found that support tool use.",
        "Function calling is not enabled for models/gemma-3",
        "This model doesn't support function calling",
        "Unsupported param: tools",
    ],
)
def test_tools_go_into_the_prompt_and_calls_come_out_of_the_text(said):
    script = talk(
        lambda body: "tools" in body and said, answer=WRITTEN, messages=[ASK], tools=TOOLS
    )
    assert script.report.mends == {"prompt_tools": "phrase"}
    assert '"clock"' in script.asked[-1]["messages"][0]["content"]
    assert Heard(script.body).calls == [("tide", {"port": "Hull"})]


@pytest.mark.parametrize(
    "said",
    [
        "Parallel tool calls are not supported",
        "This model does not support tool_choice",
        "This server does not support tool messages",
        "Invalid tools",
    ],
)
def test_tools_stay_for_a_refusal_of_something_about_them(said):
    assert after(said, messages=[ASK], tools=TOOLS) is None


def test_the_history_of_calls_becomes_text_in_the_order_of_the_calls():
    calls = [
        {"id": "a", "function": {"name": "tide", "arguments": '{"port": "Hull"}'}},
        {"id": "b", "function": {"name": "clock", "arguments": ""}},
    ]
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "tool_call_id": "b", "content": "9:00"},
        {"role": "tool", "tool_call_id": "a", "content": "12:00"},
    ]
    system, caller, results = after(NO_TOOLS, messages=messages, tools=TOOLS)["messages"]
    assert system["content"].startswith("Be brief.\n\n")
    assert caller["content"].splitlines() == [
        '<tool_call>{"name":"tide","arguments":{"port":"Hull"}}</tool_call>',
        '<tool_call>{"name":"clock","arguments":{}}</tool_call>',
    ]
    assert results["role"] == "user"
    assert results["content"].split()[1::3] == ["12:00", "9:00"]


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ("auto", ""),
        ("required", "Reply with a call of one of the tools."),
        ({"type": "function", "function": {"name": "tide"}}, "Reply with a call of tide."),
    ],
)
def test_the_choice_of_tools_is_put_into_words_at_the_end(choice, words):
    body = after(NO_TOOLS, messages=[ASK], tools=TOOLS, tool_choice=choice)
    assert body.keys() == {"messages"}
    assert body["messages"][-1]["content"] == f"When?\n\n{words}".strip()


def test_the_prompt_does_not_ask_for_both_json_and_plain_words():
    body = after(NO_TOOLS, messages=[ASK], tools=TOOLS, response_format=SCHEMA)
    assert body["messages"][0]["content"].endswith("answer the user in JSON.")
    body = after(NO_TOOLS, messages=[ASK], tools=TOOLS)
    assert body["messages"][0]["content"].endswith("answer the user in plain words.")


def test_tools_that_must_not_be_called_are_not_described():
    assert after(NO_TOOLS, messages=[ASK], tools=TOOLS, tool_choice="none") == {"messages": [ASK]}


def test_the_log_names_the_servers_own_cure_once():
    memory = Memory()
    log = Log()
    said = "tools param requires --jinja flag"
    for _ in range(2):
        talk(lambda body: "tools" in body and said, memory=memory, observers=[log], tools=TOOLS)
    (line,) = log.lines
    assert "second best" in line
    assert "start llama.cpp with --jinja" in line


def test_true_serves_a_server_that_ignores_tools():
    policy = policy_of(mends={"prompt_tools": True})
    script = talk(lambda body: None, policy, answer=WRITTEN, messages=[ASK], tools=TOOLS)
    assert roles(script.asked[0]) == ["system", "user"]
    assert Heard(script.body).calls == [("tide", {"port": "Hull"})]


def test_tools_stay_out_of_the_prompt_if_nothing_would_read_the_calls():
    policy = policy_of(rules={"text_tool_calls": False})
    script = talk(lambda body: "tools" in body and NO_TOOLS, policy, messages=[ASK], tools=TOOLS)
    assert script.report.ending.message == NO_TOOLS


def test_a_schema_goes_into_the_prompt_with_json_object_or_else_with_nothing():
    said = "This response_format type is unavailable now"
    script = talk(lambda body: "response_format" in body and said, response_format=SCHEMA)
    formats = [body.get("response_format") for body in script.asked]
    assert formats == [SCHEMA, {"type": "json_object"}, None]
    assert all("high_water" in json.dumps(body) for body in script.asked)


def test_a_schema_stays_for_a_refusal_in_unknown_words():
    script = talk(lambda body: "No.", messages=[ASK], response_format=SCHEMA)
    assert len(script.asked) == 1


@pytest.mark.parametrize(
    ("said", "status"),
    [
        ("image input is not supported - hint: you may need to provide the mmproj", 400),
        ("While executing CallExpression at line 8\nError: Jinja Exception: No harbours", 400),
        ("tools param requires --jinja flag", 400),
        ("failed to load model: this build does not support the architecture", 500),
        ("Failed to parse input at pos 12", 500),
        ("Boom", 500),
    ],
)
def test_a_500_that_will_never_change_becomes_a_400(said, status):
    failure = failure_of(said, 500)
    assert (failure.status, failure.code, failure.message) == (status, status, said)
    assert (failure.type == "invalid_request_error") == (status == 400)
