"""Both sides of the inspector's page, against the bytes on the wire."""

import contextlib
import json

import pytest
from playwright.sync_api import expect

from proxy.commands.demo import SCENES
from tests.support.browser import (
    assert_page_matches_wire,
    open_request,
    shown_bytes,
    shown_deltas,
    tap,
)
from tests.support.events import END, END_CALLS, ROLE, TOOLS, call, chunk, finish, text
from tests.support.messages import MESSAGES_TOOLS, QUESTION
from tests.support.sockets import Client, read_until

pytestmark = pytest.mark.browser

PRINTED_CALL = ['<tool_call>{"name": "tide", ', '"arguments": {"port": "Hull"}}</tool_call>']
IN_A_NAMESPACE = {
    "type": "namespace",
    "name": "sea",
    "tools": [{"type": "function", "name": "tide"}],
}


@pytest.fixture
def page(chromium):
    with chromium.new_context() as context:
        yield context.new_page()


@pytest.mark.parametrize("scene", SCENES, ids=lambda scene: scene.model)
def test_each_demo_fault(page, stand_in, upstream, serve, scene):
    replies = []
    server = Client(int(stand_in(scene.stand_in).rpartition(":")[2]))
    client = serve("--upstream", upstream(tap(server, replies)).url, "--inspect")
    tools = {"tools": TOOLS} if scene.has_tools else {}
    response = client.chat(model=scene.model, **tools)
    open_request(page, client)
    assert_page_matches_wire(page, replies[-1], response.body)
    expect(page.locator(".title .verdict")).to_have_text("Repaired")
    expect(page.locator(".attempts > li")).to_have_count(len(replies))
    if scene.model == "gemini":
        expect(page.locator(".earlier .delta.blank").first).to_be_visible()
        expect(page.locator(".route")).to_have_text(["/v1/chat/completions", "/api/chat"])
        expect(page.locator(".why").last).to_contain_text("only empty deltas")


def test_a_client_that_leaves_did_not_get_what_was_held(page, upstream, serve):
    reply = ROLE + text("Let me look.", PRINTED_CALL[0])

    def script(asked):
        asked.write(reply)
        asked.hang()

    client = serve("--upstream", upstream(script).url, "--inspect")
    with contextlib.closing(client.open(tools=TOOLS)) as connection:
        response = connection.getresponse()
        got = read_until(response, b"Let me look.")
        response.close()
    open_request(page, client)
    assert_page_matches_wire(page, reply.encode(), got)
    assert shown_deltas(page, "after") == ["Let me look."]
    expect(page.locator(".title .verdict")).to_have_text("Client left")


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("path", "members", "name", "ending"),
    [
        ("/v1/chat/completions", {"messages": [QUESTION], "tools": TOOLS}, "tide", "tool_calls"),
        ("/v1/responses", {"input": "?", "tools": [IN_A_NAMESPACE]}, "tide (in sea)", "completed"),
        ("/v1/messages", {"messages": [QUESTION], "tools": MESSAGES_TOOLS}, "tide", "tool_use"),
    ],
    ids=["chat", "responses", "messages"],
)
def test_each_client_api(page, upstream, serve, path, members, name, ending, stream):
    def script(asked):
        offered = asked.json["tools"][0]["function"]["name"]
        printed = [piece.replace("tide", offered) for piece in PRINTED_CALL]
        asked.write(ROLE + text("Hm.", key="reasoning_content") + text("So.", *printed) + END)

    bridges = ["--responses", "bridge", "--messages", "bridge"]
    client = serve("--upstream", upstream(script).url, "--inspect", *bridges)
    request = {"model": "m", "stream": stream, **members}
    response = client.request("POST", path, request)
    open_request(page, client)

    assert shown_bytes(page, "What the client got, byte") == response.body
    assert json.loads(shown_bytes(page, "The client's request")) == request
    shown = [shown_deltas(page, "after", kind) for kind in ("reasoning", "content", "finish")]
    assert shown == [["Hm."], ["So."], [ending]]
    expect(page.locator(".call")).to_have_text(name + '{"port":"Hull"}')
    expect(page.locator(".before .rule").first).to_have_text("text_tool_calls")


def test_a_second_choices_call(page, upstream, serve):
    entry = {
        "index": 0,
        "id": "b",
        "type": "function",
        "function": {"name": "clock", "arguments": "{}"},
    }
    second = chunk({"tool_calls": [entry]}, index=1) + finish("tool_calls", index=1)
    reply = ROLE + call(0, "a", "tide", '{"port":"Hull"}') + second + END_CALLS
    client = serve("--upstream", upstream(reply).url, "--inspect")
    client.chat(n=2, tools=TOOLS)
    open_request(page, client)
    expect(page.locator(".call").last).to_have_text("clock in choice 2{}")
