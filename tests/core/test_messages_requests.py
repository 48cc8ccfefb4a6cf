"""The chat request that stands for a request to /v1/messages."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.clients.messages.request import MessagesRequest
from proxy.core.model.failure import Failure
from tests.support.messages import MESSAGES_TOOLS, QUESTION

CACHED = {"cache_control": {"type": "ephemeral"}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
CHAT_IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}
WEB_SEARCH = {"type": "web_search_20250305", "name": "web_search"}


def chat(**body):
    return MessagesRequest({"messages": [QUESTION], **body}).chat.body


def words(text, **more):
    return {"type": "text", "text": text, **more}


def turn(role, *blocks):
    return {"role": role, "content": list(blocks)}


def use(call_id):
    return {"type": "tool_use", "id": call_id, "name": "tide", "input": {"port": "Hull"}}


def result(call_id, content, **more):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **more}


def claude_codes_request(turn_number):
    """The billing line changes, the cache marks move, and each turn adds a system message."""
    history = [turn("user", words("<system-reminder>Rules</system-reminder>"), words("When?"))]
    for number in range(turn_number):
        thought = {"type": "thinking", "thinking": f"Step {number}", "signature": "ssefix"}
        history.append({"role": "system", "content": f"Reminder {number}"})
        history.append(turn("assistant", thought, words("Looking."), use(f"call_{number}")))
        history.append(turn("user", result(f"call_{number}", "noon")))
    history[-1]["content"][-1] |= CACHED
    history.append({"role": "system", "content": f"Reminder {turn_number}"})
    billing = words(f"x-anthropic-billing-header: cc_version=2.1; cch={turn_number}a7;")
    return {
        "model": "m",
        "system": [billing, words("You are an agent.", **CACHED), words("Be brief.", **CACHED)],
        "messages": history,
        "tools": [tool | {"defer_loading": True} for tool in MESSAGES_TOOLS],
        "max_tokens": 32000,
        "thinking": {"type": "adaptive"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015"}]},
        "output_config": {"effort": "high"},
        "metadata": {"user_id": f"user_{turn_number}"},
        "stream": True,
    }


def test_each_of_claude_codes_turns_extends_the_one_before():
    requests = [chat(**claude_codes_request(number)) for number in range(3)]
    for earlier, later in itertools.pairwise(requests):
        count = len(earlier["messages"])
        assert later | {"messages": later["messages"][:count]} == earlier

    system, *others = requests[-1]["messages"]
    assert system == {"role": "system", "content": "You are an agent.\n\nBe brief."}
    assert "system" not in [message["role"] for message in others]
    assert others[-1]["content"] == "Reminder 2"
    for left_out in ("cache_control", "context_management", "metadata", "defer_loading"):
        assert left_out not in json.dumps(requests[-1])


def test_results_come_first_and_their_images_follow():
    results = [result("a", [words("Chart:"), IMAGE]), result("b", "No port", is_error=True)]
    history = [
        QUESTION,
        turn("assistant", use("a"), use("b")),
        turn("user", words("So?"), *results),
    ]
    _, assistant, first, second, *rest = chat(messages=history)["messages"]
    assert [each["id"] for each in assistant["tool_calls"]] == ["a", "b"]
    assert (first["tool_call_id"], second["content"]) == ("a", "Error: No port")
    assert "AA" not in first["content"]
    assert CHAT_IMAGE in rest[0]["content"]
    assert "So?" in json.dumps(rest[-1])


def test_documents_become_text_or_files():
    note = {"type": "document", "title": "Tides", "source": {"type": "text", "data": "Noon"}}
    source = {"type": "base64", "media_type": "application/pdf", "data": "AA"}
    (message,) = chat(messages=[turn("user", note, {"type": "document", "source": source})])[
        "messages"
    ]
    *texts, file = message["content"]
    assert [part["text"] for part in texts] == ["Title: Tides", "Noon"]
    assert file["file"]["file_data"] == "data:application/pdf;base64,AA"


@pytest.mark.parametrize(
    ("members", "key", "value"),
    [
        ({"tool_choice": {"type": "any"}}, "tool_choice", "required"),
        ({"tool_choice": {"type": "none"}}, "tool_choice", "none"),
        (
            {"tool_choice": {"type": "tool", "name": "tide"}},
            "tool_choice",
            {"type": "function", "function": {"name": "tide"}},
        ),
        (
            {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
            "parallel_tool_calls",
            False,
        ),
        ({"stop_sequences": ["##"]}, "stop", ["##"]),
        ({"thinking": {"type": "disabled"}}, "reasoning_effort", "none"),
        ({"temperature": 0}, "temperature", 0),
        ({"stop": ["##"]}, "stop", ["##"]),
        ({"stop": ["##"], "stop_sequences": ["END"]}, "stop", ["END"]),
        ({"response_format": {"type": "json_object"}}, "response_format", {"type": "json_object"}),
        ({"mirostat_tau": 5}, "mirostat_tau", 5),
        (
            {"output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}}},
            "response_format",
            {
                "type": "json_schema",
                "json_schema": {"name": "answer", "schema": {"type": "object"}},
            },
        ),
    ],
)
def test_a_setting_takes_its_chat_form(members, key, value):
    assert chat(tools=MESSAGES_TOOLS, **members)[key] == value


def test_a_hosted_tool_beside_others_is_left_out():
    request = MessagesRequest({"messages": [QUESTION], "tools": [WEB_SEARCH, *MESSAGES_TOOLS]})
    assert len(request.chat.body["tools"]) == len(MESSAGES_TOOLS)
    assert request.hosted_tools == ("web_search_20250305",)


@pytest.mark.parametrize(
    ("members", "named"),
    [
        ({"mcp_servers": [{"url": "u"}]}, "mcp_servers"),
        ({"tool_choice": {"type": "any"}}, "tool_choice"),
        ({"container": "c"}, "container"),
        ({"tools": [WEB_SEARCH]}, "web_search_20250305"),
        ({"tools": [{"type": "bash_20250124", "name": "bash"}]}, "bash_20250124"),
        ({"messages": [turn("user", {"type": "hologram"})]}, "hologram"),
        ({"messages": [turn("user", IMAGE | {"source": {"type": "file"}})]}, "file_id"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "role"),
        ({"messages": "When?"}, "messages"),
    ],
)
def test_what_chat_cannot_express_is_refused_by_name(members, named):
    with pytest.raises(Failure) as refusal:
        chat(**members)
    assert refusal.value.status == 400
    assert named in refusal.value.message


KEYS = ["type", "role", "content", "text", "source", "name", "input", "tool", "format", "data"]
WORDS = ["user", "assistant", "system", "text", "image", "document", "tool_use", "tool_result"]
junk = st.recursive(
    st.sampled_from([None, 1, "tool_addition", "thinking", "base64", *WORDS]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4)
    ),
    max_leaves=10,
)
MEMBERS = ["messages", "system", "tools", "tool_choice", "output_config", "thinking"]


@given(st.dictionaries(st.sampled_from(MEMBERS), junk, max_size=2))
def test_any_request_is_translated_or_refused(body):
    try:
        assert isinstance(chat(**body)["messages"], list)
    except Failure as refusal:
        assert refusal.status == 400
