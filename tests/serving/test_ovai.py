"""The first request to OVAI's stand-in, with no config."""

import pytest

from proxy.commands import stand_ins
from tests.support.events import DONE, TOOLS, chunk, completion, ollama_line
from tests.support.offline import repaired
from tests.support.sockets import CHAT

ANSWER = "".join(stand_ins.ANSWER)
IMAGE = [
    {
        "role": "user",
        "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}],
    }
]
HISTORY = [
    {"role": "user", "content": "When?"},
    {
        "role": "assistant",
        "tool_calls": [{"id": "c1", "function": {"name": "tide", "arguments": '{"days":2}'}}],
    },
    {"role": "tool", "tool_call_id": "c1", "content": "12:00"},
]
MARK = {"system_fingerprint": "fp_gemini"}
EMPTY = {"role": "assistant", "content": ""}


def test_a_call_and_the_text_before_it_come_once(stand_in, proxy):
    client = proxy(stand_in(stand_ins.ovai))
    for _ in ("on /v1", "on /api/chat"):
        heard = client.hear(tools=TOOLS, reasoning_effort="none")
        assert (heard.content, heard.calls) == ("Let me look.", [("tide", {"port": "Hull"})])


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    "members",
    [{"messages": IMAGE}, {"messages": HISTORY, "tools": TOOLS}],
    ids=["image", "history"],
)
def test_images_and_tool_history_are_answered(stand_in, proxy, members, stream):
    client = proxy(stand_in(stand_ins.ovai))
    for _ in ("first", "learnt"):
        if stream:
            said = client.hear(**members).content
        else:
            said = client.chat(stream=False, **members).json["choices"][0]["message"]["content"]
        assert said == ANSWER


def test_an_answer_to_a_conversation_that_lost_its_calls_is_not_used():
    wrong, right = completion({"content": "What call?"}, **MARK), ollama_line("Noon", True)
    assert repaired(wrong, right, messages=HISTORY).content == "Noon"


def test_a_short_answer_to_a_request_with_tools_is_not_blank():
    blank = chunk(EMPTY, **MARK) + chunk(EMPTY, "stop", **MARK) + DONE
    assert repaired(blank, ollama_line("Noon", True), tools=TOOLS).content == "Noon"


def test_only_ovai_loses_a_last_piece_that_comes_again():
    lines = ollama_line("Very") + ollama_line(" high") + ollama_line(" high", True)
    assert repaired(lines, profile="ovai").content == "Very high"
    assert repaired(lines, profile="ollama").content == "Very high high"


def test_another_servers_like_refusal_stands(upstream, proxy):
    def script(asked):
        if asked.path == CHAT:
            asked.answer({"error": "no"}, 400)
        else:
            asked.answer("", 404)

    server = upstream(script)
    response = proxy(server).chat(model="gemini-x", messages=HISTORY)
    assert (response.status, response.message) == (400, "no")
