"""A session announces a step that may take long, so that it runs beside the event loop."""

from types import SimpleNamespace

import pytest

from proxy.core.clients.base import ClientRequest
from proxy.core.clients.messages.api import MessagesApi
from proxy.core.model.limits import Limits
from proxy.core.session.cost import HEAVY
from proxy.core.session.memory import Memory
from proxy.core.session.planner import Planner
from proxy.core.session.states import SessionState
from tests.support.events import END, END_CALLS, ROLE, TOOLS, call, cut_into, text, tool
from tests.support.offline import Script, policy_of

LONG = "[1]," * 50_000
AGENT = {"tools": TOOLS, "messages": [{"role": "user", "content": LONG}]}


def sized(script):
    """A script's request has no bytes of its own."""
    chat = script.request.translation.chat
    chat.size = len(chat.encode())
    return script


def arguments(whole):
    return [
        call(0, "c1", "tide", ""),
        *(call(0, arguments=piece) for piece in cut_into(whole, 1000)),
    ]


def test_a_short_exchange_is_light_throughout():
    script = Script(tools=TOOLS).head()
    for read in (ROLE, text("Noon"), *arguments('{"port":"Hull"}')):
        assert script.feed(read).session.cost < HEAVY
    script.session.receive_body(END_CALLS.encode(), 0)
    assert script.session.state is SessionState.DONE


def test_a_long_conversation_is_heavy_only_until_the_model_speaks():
    script = sized(Script(**AGENT)).head().feed(ROLE)
    assert script.session.cost >= HEAVY
    assert script.feed(text(*["tide"] * 5000)).session.cost < HEAVY


@pytest.mark.parametrize(
    "members",
    [
        {"tools": [tool("tide", port={"anyOf": [{}] * 1000})]},
        {"tools": [tool("tide", port={"$ref": "#/$defs/Port"})]},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": {"$ref": "#"}}}},
    ],
)
def test_schemas_that_are_slow_to_mend_are_heavy_until_the_model_speaks(members):
    script = Script(**members).head().feed(ROLE)
    assert script.session.cost >= HEAVY
    assert script.feed(text("{")).session.cost < HEAVY


@pytest.mark.parametrize("is_set", [True, False])
def test_a_mend_that_is_set_makes_a_request_heavy_until_it_is_translated(is_set):
    policy = policy_of(mends={"schema_references": is_set})
    request = ClientRequest(MessagesApi(), "/v1/messages", b"{}", Limits(), "seed", 0)
    planner = Planner(request, [SimpleNamespace(policy=policy)], Memory())
    assert (planner.cost >= HEAVY) == is_set


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "reads"),
    [
        (
            {"tools": TOOLS},
            [*map(text, cut_into('<tool_call>{"name":"tide","a":[' + LONG, 1000)), ": ping\n\n"],
        ),
        ({"tools": TOOLS}, arguments(f'{{"days":[{LONG}1]}}')),
        ({"tools": [tool(f"f{number}") for number in range(2000)]}, [text("Noon")]),
        ({"tools": [tool(f"f{number}") for number in range(20)], "n": 100}, [text("Noon")]),
        ({"bridged": {"input": "When?"}}, list(map(text, cut_into(LONG, 1000)))),
    ],
    ids=["held text", "arguments", "many tools", "many choices", "a bridged answer"],
)
def test_what_is_held_or_kept_makes_the_next_step_heavy(settings, reads):
    assert Script(policy_of(), **settings).head().feed(ROLE, *reads).session.cost >= HEAVY


@pytest.mark.parametrize("request_members", [{}, AGENT], ids=["a long answer", "a long request"])
def test_a_heavy_end_is_a_step_of_its_own(request_members):
    said = ["Noon"] if request_members else cut_into(LONG, 1000)
    session = sized(Script(**request_members)).head().feed(ROLE, *map(text, said)).session
    assert session.cost < HEAVY

    (sent,) = session.receive_body(END.encode(), 5)
    assert b'"stop"' in sent.data and b"[DONE]" not in sent.data
    assert (session.state, session.deadline) == (SessionState.ENDING, 5)
    assert session.cost >= HEAVY
    assert session.tick(5)[-1].data == b"data: [DONE]\n\n"


def test_the_fast_path_takes_what_it_can_and_leaves_the_rest():
    session = Script().head().feed(ROLE, *map(text, "abcdefgh")).session
    skipped = session.skip_rules((text("i", "j") + END).encode(), 0)
    assert (skipped.output, skipped.rest) == (text("i", "j").encode(), END.encode())
    assert session.state is SessionState.REPAIRING
