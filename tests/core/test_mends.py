import copy
import itertools
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.mends import MENDS
from proxy.core.mends.mender import MAX_ROUNDS, Mender
from proxy.core.mends.modes import MendMode
from proxy.core.mends.refusal import Refusal
from proxy.core.model.failure import Failure
from proxy.core.model.request import ChatRequest
from proxy.core.session.memory import Memory
from proxy.core.session.states import SessionState
from tests.support.events import (
    END,
    END_CALLS,
    NOON,
    ROLE,
    WITH_USAGE,
    call,
    completion,
    event,
    text,
    tool,
)
from tests.support.offline import Script, policy_of
from tests.support.strict_client import Heard

ASK = {"role": "user", "content": "When?"}
DEVELOPER = [{"role": "developer", "content": "Be brief."}, ASK]
NO_ROLE = "Unexpected message role."
LONG = "mcp__" + "harbour_" * 9


def talk(check, policy=None, memory=None, answer=NOON, status=400, now=0, **request):
    """`check` gives the server's words for a request that it refuses."""
    script = Script(policy or policy_of(), memory=memory, now=now, **request)
    while script.session.state is SessionState.ASKING:
        if said := check(json.loads(script.calls[-1].body)):
            error = {"error": {"message": said}}
            if status == 200:
                script.head(status).feed_while_open([event(error)])
            else:
                script.head(status).feed(json.dumps(error)).end()
        else:
            script.head().feed_while_open([answer])
    script.asked = [json.loads(each.body) for each in script.calls]
    return script


def roles(body):
    return [message["role"] for message in body["messages"]]


def no_developer(body):
    return "developer" in roles(body) and NO_ROLE


def mended(said, **body):
    mender = Mender(ChatRequest(body), policy_of().allowed_mends, {})
    return mender.mend_for(Failure(said, None, 400)) and mender.request.body


@pytest.mark.parametrize("status", [200, 400, 404, 422, 500])
@pytest.mark.parametrize("stream", [True, False])
def test_the_words_count_and_not_the_status(status, stream):
    script = talk(no_developer, status=status, messages=DEVELOPER, stream=stream)
    assert script.report.outcome == "ok"
    assert tuple(script.report.mends) == ("developer_role",)
    assert len(script.asked) == 2


def test_a_refusal_after_an_opening_chunk_is_mended_and_one_after_text_is_not():
    refusal = event({"error": NO_ROLE})
    script = Script(messages=DEVELOPER).head().feed(ROLE, refusal).head().feed(NOON)
    assert Heard(script.body).content == "Noon"
    assert len(Script(messages=DEVELOPER).head().feed(ROLE, text("<t"), refusal).calls) == 1


def test_refusals_chain_and_what_worked_is_remembered_for_that_model_and_an_hour():
    def check(body):
        late = "system" in roles(body)[1:] and "System message must be at the beginning"
        two_users = roles(body) == ["user"] * 2
        return no_developer(body) or late or (two_users and "roles must alternate")

    memory, messages = Memory(), DEVELOPER[::-1]
    asks = [
        talk(check, memory=memory, messages=messages, **more).asked
        for more in ({}, {}, {"model": "other"}, {"now": 3601})
    ]
    assert list(map(len, asks)) == [4, 2, 4, 4] and asks[0][-1] == asks[1][-1]
    assert asks[1][-1]["messages"] == [{"role": "user", "content": "When?\n\nBe brief."}]
    assert tuple(talk(check, memory=memory, messages=[ASK]).report.mends) == ()


def test_what_did_not_work_is_not_remembered_and_the_servers_error_stands():
    memory = Memory()
    for _ in range(2):

        def refuses_all(body):
            return no_developer(body) or "No."

        script = talk(refuses_all, memory=memory, status=422, messages=DEVELOPER)
        assert roles(script.asked[0])[0] == "developer"
        assert script.report.ending.status == 422
        assert script.report.ending.message == "No."


def test_a_learnt_mend_gives_way_when_the_server_changes():
    def refusing(field):
        return lambda body: field in body and f"property '{field}' is unsupported"

    memory = Memory()
    checks = [refusing("max_completion_tokens"), refusing("max_tokens"), refusing("max_tokens")]
    scripts = [talk(check, memory=memory, max_completion_tokens=9) for check in checks]
    outcomes = [(len(each.asked), each.report.outcome) for each in scripts]
    assert outcomes == [(2, "ok"), (2, "ok"), (1, "ok")]


def test_a_phrase_in_a_quoted_request_teaches_nothing():
    messages = [ASK, {"role": "system", "content": "System message must be at the beginning"}]
    said = json.dumps([{"type": "extra_forbidden", "loc": ["body", "store"], "input": messages}])
    assert mended(said, messages=messages, store=False) == {"messages": messages}


@pytest.mark.parametrize(
    "body",
    [json.dumps({"error": {"message": "No"}, "detail": NO_ROLE}), "File x\n" * 999 + NO_ROLE],
)
def test_a_phrase_beside_the_error_or_at_the_end_of_a_traceback(body):
    assert len(Script(messages=DEVELOPER).head(500).feed(body).end().calls) == 2


def test_the_rounds_have_an_end():
    fields = {f"f{number}": None for number in range(20)}

    def refuses_a_field(body):
        return f'Unknown name "{next(key for key in body if key in fields)}"'

    script = talk(refuses_a_field, **fields)
    assert len(script.asked) == 1 + MAX_ROUNDS


@pytest.mark.parametrize(
    ("policy", "asked"),
    [
        (policy_of(mends=False), ["developer"]),
        (policy_of(mends={"developer_role": False}), ["developer"]),
        (policy_of("off", rules={"role": True}), ["developer"]),
        (policy_of(mends={"developer_role": True}), ["system"]),
        (policy_of("off", mends={"developer_role": True}), ["system"]),
        (policy_of(api="openai-unstreamed"), ["developer", "system"]),
    ],
)
def test_the_config_decides(policy, asked):
    script = talk(no_developer, policy, messages=DEVELOPER)
    assert [roles(body)[0] for body in script.asked] == asked


def test_ollamas_api_takes_a_cut_call_and_is_never_asked_the_same_twice():
    cut = {"role": "assistant", "tool_calls": [{"function": {"name": "tide", "arguments": '{"a'}}]}
    asked = talk(lambda body: NO_ROLE, policy_of(api="ollama"), messages=[*DEVELOPER, cut]).asked
    assert len({json.dumps(body) for body in asked}) == len(asked)
    body = asked[0]
    arguments = body["messages"][2]["tool_calls"][0]["function"]["arguments"]
    assert arguments == {"invalid_arguments": '{"a'}


def test_a_limit_is_dropped_only_where_it_does_not_fit():
    def check(body):
        limit, prompt = body.get("max_tokens", 0), body["prompt"]
        said = "maximum context length is 8000 tokens. "
        said += f"However, you requested {limit} output tokens"
        said += f" and your prompt contains at least {prompt} input tokens"
        return limit + prompt > 8000 and said

    memory = Memory()
    limits = [
        [
            body.get("max_tokens")
            for body in talk(check, memory=memory, max_tokens=limit, prompt=prompt).asked
        ]
        for limit, prompt in ((6000, 3000), (6000, 10), (9000, 10), (100, 9000))
    ]
    assert limits == [[6000, None], [6000], [9000, None], [100]]


@pytest.mark.parametrize("form", ["call", "text", "unstreamed"])
def test_the_reply_has_the_clients_tool_names(form):
    def check(body):
        return len(body["tools"][0]["function"]["name"]) > 64 and "with a maximum length of 64"

    request = {
        "tools": [tool(LONG)],
        "tool_choice": {"type": "function", "function": {"name": LONG}},
    }
    short = mended("maximum length of 64", **request)["tool_choice"]["function"]["name"]
    entry = {"id": "c1", "type": "function", "function": {"name": short, "arguments": "{}"}}
    answers = {
        "call": ROLE + call(0, "c1", short, "{}") + END_CALLS,
        "text": ROLE + text(f"<tool_call>{short}</tool_call>") + END,
        "unstreamed": completion({"tool_calls": [entry]}, "tool_calls"),
    }
    body = talk(check, answer=answers[form], stream=form != "unstreamed", **request).body
    assert f'"name":"{LONG}"'.encode() in body and short.encode() not in body


@pytest.mark.parametrize(
    "said",
    [
        '[{"type":"extra_forbidden","loc":["body","store"],'
        '"msg":"Extra inputs are not permitted"}]',
        "[{'type': 'extra_forbidden', 'loc': ('body', 'store')}]",
        json.dumps({"raw": json.dumps({"message": 'Unknown name "store": Cannot find field.'})}),
        "'store' : property 'store' is unsupported",
        "Unrecognized request arguments supplied: store, seed",
        "store: Extra inputs are not permitted",
    ],
)
def test_only_a_named_field_that_cannot_matter_is_dropped(said):
    kept = mended(said, store=True, user="u", seed=1, **WITH_USAGE)
    assert kept == {"user": "u", "seed": 1, **WITH_USAGE}
    for field, value in (
        ("seed", 0),
        ("n", 2),
        ("stop", ["x"]),
        ("parallel_tool_calls", False),
        ("temperature", 0),
    ):
        assert not mended(said.replace("store", field), **{field: value})


def test_the_members_of_a_message_are_told_from_those_of_the_request():
    said = "property 'messages.1.assistant.{}' is unsupported"
    turn = {"role": "assistant", "content": "Noon.", "annotations": [], "reasoning": "Hm"}
    assert "annotations" not in mended(said.format("annotations"), messages=[turn])["messages"][0]
    assert not mended(said.format("store"), messages=[turn], store=True)
    refusal = "property 'reasoning' is unsupported"
    assert mended(refusal, messages=[turn], reasoning={"effort": "low"}) == {"messages": [turn]}


@pytest.mark.parametrize(("asked", "sent"), [("high", "xhigh"), ("minimal", "low"), ("odd", None)])
def test_the_nearest_effort(asked, sent):
    cut_copy = "...raise_exception('Unexpected reasoning effort ' ~ effort ~ "
    cut_copy += "'. Supported types are xh...\nError: "
    said = f"{cut_copy}Unexpected reasoning effort {asked}. "
    said += "Supported types are xhigh (default), medium, and low."
    assert mended(said, reasoning_effort=asked, n=1).get("reasoning_effort") == sent


@pytest.mark.parametrize(
    ("asked", "said", "sent"),
    [
        ("x-high", "Unsupported reasoning effort: 'x-high'", None),
        ("max", "Unsupported reasoning effort: 'max'", None),
        ("minimal", "Invalid reasoning effort: use 'low' or 'high', not 'minimal'", "low"),
        (
            "xhigh",
            'invalid reasoning value: \'xhigh\' (must be "high", "low", or "none"); got xhigh',
            "high",
        ),
        ("medium", "Unsupported reasoning effort. Use low, or extra-high.", "low"),
    ],
)
def test_the_effort_that_a_refusal_quotes_is_not_one_that_the_server_takes(asked, said, sent):
    assert mended(said, reasoning_effort=asked, n=1).get("reasoning_effort") == sent


def test_of_two_efforts_the_one_that_the_server_takes_stays():
    said = "Unexpected reasoning effort high. Supported types are low and medium."
    body = mended(said, reasoning_effort="low", chat_template_kwargs={"reasoning_effort": "high"})
    assert body == {
        "reasoning_effort": "low",
        "chat_template_kwargs": {"reasoning_effort": "medium"},
    }


@pytest.mark.parametrize("order", list(itertools.permutations(["type", "loc", "msg"])))
@pytest.mark.parametrize("indent", [None, 2])
def test_only_a_loc_whose_own_fault_is_a_forbidden_field_counts(order, indent):
    faults = [
        {
            "type": "dict_type",
            "loc": ["body", "stream_options"],
            "msg": "Input should be a valid dictionary",
        },
        {
            "type": "extra_forbidden",
            "loc": ["body", "store"],
            "msg": "Extra inputs are not permitted",
        },
        {"type": "string_type", "loc": ["body", "user"], "msg": "Input should be a valid string"},
    ]
    said = json.dumps([{key: fault[key] for key in order} for fault in faults], indent=indent)
    assert Refusal(Failure(said, None)).fields == {"store"}


def test_a_forbidden_member_of_a_call_is_not_one_of_its_message():
    fault = {
        "type": "extra_forbidden",
        "loc": ["body", "messages", 1, "assistant", "tool_calls", 0, "reasoning"],
    }
    assert not mended(json.dumps([fault]), messages=[{"role": "assistant", "reasoning": "Hm"}])


def test_a_schema_loses_only_what_was_refused():
    schema = {
        "pattern": {"type": "string", "pattern": "^a$"},
        "b": {"items": {"pattern": "b"}, "default": {"pattern": "c"}},
    }
    body = mended("Pattern must start with", tools=[tool("grep", **schema)])
    properties = body["tools"][0]["function"]["parameters"]
    expected = schema | {"b": schema["b"] | {"items": {"description": "(pattern: b)"}}}
    assert properties["properties"] == expected


@st.composite
def conversations(draw, is_paired=False):
    words = (f"word{number}." for number in range(999))

    def content():
        parts = [
            {"type": "text", "text": next(words)},
            {"type": "image_url", "image_url": {"url": next(words)}},
        ]
        return draw(st.sampled_from([next(words), parts, parts[:1], None]))

    messages = []
    kinds = st.sampled_from(["system", "developer", "user", "assistant", "calls", "calls", "tool"])
    for role in draw(st.lists(kinds, max_size=7)):
        if role == "tool" and is_paired:
            continue
        if role == "tool":
            messages.append({"role": role, "tool_call_id": "gone", "content": content()})
            continue
        if role != "calls":
            message = {"role": role, "content": content()}
            more = [{}, {"name": next(words)}, {"tool_calls": []}]
            messages.append(message | draw(st.sampled_from(more)))
            continue
        ids = [f"id-{len(messages)}-{number}" for number in range(draw(st.integers(1, 2)))]
        arguments = draw(st.sampled_from(['{"a":"%s"}', '{"a":"%s', "%s"])) % next(words)
        calls = [{"id": each, "function": {"name": LONG, "arguments": arguments}} for each in ids]
        thoughts = [{}, {"reasoning_content": next(words)}, {"reasoning": next(words)}]
        thought = draw(st.sampled_from(thoughts))
        messages.append({"role": "assistant", "content": content(), "tool_calls": calls, **thought})
        messages += draw(st.sampled_from([[], [{"role": "system", "content": next(words)}]]))
        if not is_paired:
            ids = ids[draw(st.integers(0, 2)) :]
        messages += [{"role": "tool", "tool_call_id": each, "content": content()} for each in ids]
    return {
        "messages": messages,
        "tools": [tool(LONG, a={"pattern": next(words), "maxLength": 5000})],
    }


def applied(names, body):
    return Mender(ChatRequest(body), dict.fromkeys(names, MendMode.ALWAYS), {}).request.body


some_mends = st.sets(st.sampled_from(sorted(MENDS.keys() - {"reasoning_dropped"})))


@given(conversations(), some_mends)
def test_mends_keep_all_text_and_leave_the_request_as_it_was(body, names):
    original = copy.deepcopy(body)
    kept = set(re.findall(r"word\d+", json.dumps(applied(names, body))))
    assert kept == set(re.findall(r"word\d+", json.dumps(body)))
    assert body == original


@given(conversations())
def test_mending_twice_is_mending_once(body):
    for name, mend in MENDS.items():
        once = applied([name], body | mend.example.request | {"messages": body["messages"]})
        assert applied([name], once) == once


@given(conversations(is_paired=True), some_mends)
def test_calls_stay_paired_with_their_results(body, names):
    names = names | {"system_first"}  # which moves a system message out from between them
    waiting = []
    for message in applied(names, body)["messages"]:
        if message["role"] == "tool":
            assert message["tool_call_id"] == waiting.pop(0)
        elif message["role"] != "system":
            assert not waiting
            waiting = [each["id"] for each in message.get("tool_calls", ())]
    assert not waiting


@given(conversations(), some_mends)
def test_the_start_of_a_growing_conversation_stays_the_same(body, names):
    turn = [
        {"role": "assistant", "content": "Noon."},
        {"role": "system", "content": "Metres."},
        ASK,
    ]
    before = applied(names, body | {"messages": [*body["messages"], ASK]})
    after = applied(names, body | {"messages": [*body["messages"], ASK, *turn]})
    assert after["messages"][: len(before["messages"])] == before["messages"]


KEYS = [
    "role",
    "content",
    "name",
    "tool_calls",
    "function",
    "arguments",
    "id",
    "parameters",
    "properties",
    "type",
]
junk = st.recursive(
    st.sampled_from([None, 1, "", "system", "assistant", "tool"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4)
    ),
    max_leaves=8,
)
FIELDS = [
    "tools",
    "tool_choice",
    "response_format",
    "reasoning",
    "reasoning_effort",
    "max_tokens",
    "store",
]


@given(
    st.lists(st.dictionaries(st.sampled_from(KEYS), junk)),
    st.dictionaries(st.sampled_from(FIELDS), junk),
)
def test_no_request_makes_a_mend_raise(messages, fields):
    body = {"messages": messages, **fields}
    for mend in MENDS.values():
        details = mend.read(Refusal(Failure(mend.example.refusal, None)), body)
        assert isinstance(mend.apply(body, details or ()), dict)
