"""Whether the server's own /v1/responses or the bridge serves a request, under `auto`."""

import json
from dataclasses import replace

import pytest

from proxy.core.model.failure import Failure
from proxy.core.model.upstream_call import Purpose
from proxy.core.session.memory import KEEP_SECONDS, Memory
from proxy.core.session.observer import Observer
from proxy.core.session.states import SessionState
from tests.support.events import NOON, ROLE, event, text
from tests.support.offline import Script, policy_of

OWN = "/v1/responses"
BRIDGE = None  # a chat call has no path of its own
SSE = {"content-type": "text/event-stream"}
THEIRS = "event: response.completed\ndata: {}\n\n"
MCP = {"type": "mcp", "server_label": "a", "server_url": "ftp://a"}
CODEX_TOOLS = [
    {"type": "namespace", "name": "mcp", "tools": [{"type": "function", "name": "tide"}]},
    {"type": "web_search", "external_web_access": False},
]


def error(message, status=400):
    return status, {"content-type": "application/json"}, json.dumps({"error": {"message": message}})


ANSWERS = (200, SSE, THEIRS)
CHATS = (200, SSE, NOON)
MISSING = (404, {}, "404 page not found")
REFUSES = error("Invalid value at tools.0.type")


def ask(own, chat=CHATS, page=MISSING, memory=None, now=0, observers=(), keys=(), **members):
    """Plays a server that gives these replies, until the session ends."""
    request = {"input": "When?", **members}
    script = Script(responses=request, memory=memory, now=now, observers=observers, keys=keys)
    while script.session.state is SessionState.ASKING:
        replies = {Purpose.LOOKUP: page, Purpose.FORWARD: own, Purpose.ANSWER: chat}
        status, headers, body = replies[script.calls[-1].purpose]
        script.head(status, **headers).feed(body)
        if script.session.state not in (SessionState.ASKING, SessionState.DONE):
            script.end()
    return script


def routes(script):
    return [call.path for call in script.calls if call.purpose is not Purpose.LOOKUP]


def lookups(script):
    return [call.path for call in script.calls if call.purpose is Purpose.LOOKUP]


def test_a_working_route_is_passed_on_as_it_is():
    script = ask(ANSWERS)
    assert routes(script) == [OWN]
    assert script.calls[-1].body == script.request.body
    assert script.body == THEIRS.encode()
    assert script.report.is_unrepaired


def test_a_missing_route_is_remembered_for_its_model_and_for_an_hour():
    memory = Memory()
    assert routes(ask(MISSING, memory=memory)) == [OWN, BRIDGE]
    assert routes(ask(ANSWERS, memory=memory, now=KEEP_SECONDS - 1)) == [BRIDGE]
    assert routes(ask(ANSWERS, memory=memory, model="other")) == [OWN]
    assert routes(ask(ANSWERS, memory=memory, now=KEEP_SECONDS)) == [OWN]


def test_a_route_that_has_worked_may_still_be_missing():
    memory = Memory()
    ask(ANSWERS, memory=memory)
    assert routes(ask(MISSING, memory=memory)) == [OWN, BRIDGE]


@pytest.mark.parametrize(
    ("first", "members"),
    [
        ({"own": error("Unsupported URL scheme in tools[0]")}, {"tools": [MCP]}),
        ({"own": MISSING}, {"tools": [MCP]}),
        ({"own": error("Unknown endpoint")}, {}),
        ({"own": REFUSES}, {}),
        ({"own": MISSING, "chat": error("Loading model", 503)}, {}),
    ],
    ids=["a bad address", "its 404", "words alone", "a refusal", "a server that is starting"],
)
def test_one_clients_request_takes_the_route_from_no_other(first, members):
    memory = Memory()
    ask(**first, memory=memory, **members)
    assert routes(ask(ANSWERS, memory=memory)) == [OWN]


@pytest.mark.parametrize("status", [400, 422, 500])
@pytest.mark.parametrize("tools", [[], CODEX_TOOLS])
def test_a_refusal_of_what_the_bridge_can_express_is_asked_through_it(status, tools):
    script = ask(error("Invalid value at tools.0.type", status), tools=tools)
    assert routes(script) == [OWN, BRIDGE]
    assert b'"delta":"No"' in script.body
    assert not script.report.is_unrepaired


@pytest.mark.parametrize(
    ("own", "members"),
    [
        (REFUSES, {"tools": [MCP]}),
        (REFUSES, {"tools": [{"type": "web_search"}]}),
        (REFUSES, {"tools": [*CODEX_TOOLS, MCP]}),
        (REFUSES, {"conversation": "conv_1"}),
        (REFUSES, {"input": 5}),
        (error("Unsupported URL scheme: ftp"), {"tools": [MCP]}),
        (error("MCP server a: 404 Not Found", 424), {"tools": [MCP]}),
        (error("This model's maximum context length is 8 tokens"), {}),
        (error("The model m does not exist", 404), {}),
        (error("Bad key", 401), {}),
        (error("Slow down", 429), {}),
        ((200, {}, '{"id":"resp_1","error":{"message":"Unsupported URL: ftp://a"}}'), {}),
    ],
)
def test_any_other_error_is_passed_on_as_it_is(own, members):
    status, _, body = own
    script = ask(own, **members)
    assert routes(script) == [OWN]
    assert (script.status, script.body) == (status, body.encode())


@pytest.mark.parametrize("chat", [error("Bad max_tokens"), error("Not a chat model", 404)])
def test_the_refusal_stands_if_the_bridge_is_refused_too(chat):
    script = ask(error("Bad max_output_tokens", 422), chat)
    assert script.status == 422
    assert script.body == error("Bad max_output_tokens")[2].encode()


@pytest.mark.parametrize(
    "chat", [error("This model's maximum context length is 8 tokens"), error("Slow down", 429)]
)
def test_a_cause_that_the_bridge_brings_out_reaches_the_client(chat):
    status, _, body = chat
    script = ask(REFUSES, chat)
    assert script.status == status
    assert json.loads(script.body)["error"]["message"] == json.loads(body)["error"]["message"]


def test_the_log_says_once_that_the_route_refuses():
    class Log(Observer):
        def advised(self, advice):
            lines.append(advice)

    lines = []
    memory = Memory()
    for _ in range(2):
        ask(REFUSES, memory=memory, observers=[Log()])
    (line,) = lines
    assert 'responses = "bridge"' in line


def test_the_pages_are_looked_at_once_for_all_models():
    memory = Memory()
    assert lookups(ask(ANSWERS, memory=memory)) == ["/v1/models", "/api/version", "/"]
    assert lookups(ask(ANSWERS, memory=memory, model="other")) == []
    assert len(lookups(ask(ANSWERS, memory=memory, now=KEEP_SECONDS))) == 3


@pytest.mark.parametrize("status", [400, 401, 503])
def test_a_page_that_is_withheld_settles_nothing(status):
    memory = Memory()
    assert routes(ask(ANSWERS, page=error("No", status), memory=memory)) == [OWN]
    llamacpp = (200, {"server": "llama.cpp"}, "{}")
    assert routes(ask(ANSWERS, page=llamacpp, memory=memory)) == [BRIDGE]


def test_a_page_that_hangs_holds_the_request_up_for_three_seconds():
    script = Script(responses={"input": "When?"}).wait(2.9)
    assert routes(script) == []
    assert routes(script.wait(0.2)) == [OWN]


def test_a_page_that_trickles_holds_the_request_up_no_longer():
    script = Script(responses={"input": "When?"}).head().wait(2).feed("{").wait(1.1)
    assert routes(script) == [OWN]


def test_a_server_that_withholds_its_models_may_show_itself_on_another_page():
    script = Script(responses={"input": "When?"}).head(401).end()
    script.head().feed('{"version":"0.24.0"}').end()
    assert routes(script) == [BRIDGE]


def test_a_later_page_that_hangs_is_not_asked_for_again():
    memory = Memory()
    Script(responses={"input": "When?"}, memory=memory).head().feed("{}").end().wait(3)
    assert lookups(ask(ANSWERS, memory=memory)) == []


def test_the_head_of_the_servers_own_stream_leaves_before_its_first_event():
    script = Script(responses={"input": "When?"}).wait(3).head(**SSE)
    assert script.status == 200


def test_llamacpp_behind_a_gateway_is_bridged_from_its_second_answer_on():
    memory = Memory()
    from_llamacpp = (200, SSE | {"server": "llama.cpp"}, THEIRS)
    assert routes(ask(from_llamacpp, memory=memory)) == [OWN]
    assert routes(ask(ANSWERS, memory=memory)) == [BRIDGE]
    assert routes(ask(ANSWERS, memory=memory, model="other")) == [OWN]


@pytest.mark.parametrize(("reads", "upstreams"), [([], ["u0", "u1"]), (["event: a\n"], ["u0"])])
def test_a_cut_reaches_the_fallback_only_before_the_first_byte(reads, upstreams):
    native = replace(policy_of(), bridge_modes={"responses": "native"})
    cut = Failure("the connection broke", "stream_cut", broke_off=True, unavailable=True)
    script = Script(native, native, responses={"input": "When?"}).head().feed(*reads).end(cut)
    assert [event.upstream for event in script.events if hasattr(event, "upstream")] == upstreams


def test_a_slow_error_is_passed_on_whole():
    script = Script(responses={"input": "When?"}).wait(3.1).head(429).feed("Slow ").wait(3)
    assert script.feed("down").end().body == b"Slow down"


def test_each_answer_of_llamacpp_keeps_it_bridged_for_another_hour():
    memory = Memory()
    from_llamacpp = SSE | {"server": "llama.cpp"}
    ask((200, from_llamacpp, THEIRS), memory=memory)
    ask(ANSWERS, chat=(200, from_llamacpp, NOON), memory=memory, now=KEEP_SECONDS - 1)
    assert routes(ask(ANSWERS, memory=memory, now=KEEP_SECONDS + 1)) == [BRIDGE]


def test_an_error_in_the_midst_of_a_bridged_answer_is_not_the_first_refusal():
    fails = ROLE + text("No") + event({"error": {"message": "Bad grammar", "code": 400}})
    script = ask(REFUSES, chat=(200, SSE, fails))
    assert b"Bad grammar" in script.body
    assert b"Invalid value" not in script.body


def test_a_refusal_that_stands_has_no_key_in_any_of_its_members():
    key = "sk-harbour-0123456789"
    refusal = json.dumps({"error": {"message": "Bad tools"}, "message": f"for {key}"})
    script = ask((400, {}, refusal), error("Bad tools too"), keys=[key])
    assert routes(script)[:2] == [OWN, BRIDGE]
    assert b"Bad tools" in script.body
    assert key.encode() not in script.body
