import json

import pytest

from proxy.core.model.failure import Failure
from proxy.core.model.request import Rewrite
from proxy.core.servers import calls
from proxy.core.servers.profiles import Settings
from tests.support.events import DONE, END, TOOLS, WITH_USAGE, chunk, event, ollama_line, usage
from tests.support.offline import begun, chat_request, repaired, sent

SCHEMA = {"type": "object", "properties": {"time": {"type": "string"}}}
HULL = {
    "id": "c1",
    "type": "function",
    "function": {"name": "tide", "arguments": '{"port":"Hull"}'},
}


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}


def test_a_conversation_maps_to_ollama():
    messages = [
        {
            "role": "developer",
            "content": [{"type": "text", "text": "Be"}, {"type": "text", "text": "brief."}],
        },
        *user({"type": "text", "text": "This?"}, image("data:image/png;base64,AAAA")),
        {"role": "assistant", "content": None, "reasoning_content": "Hm", "tool_calls": [HULL]},
        {"role": "tool", "tool_call_id": "c1", "content": [{"type": "text", "text": "12:00"}]},
    ]
    native_call = {"id": "c1", "function": {"name": "tide", "arguments": {"port": "Hull"}}}
    assert sent("ollama", messages=messages)["messages"] == [
        {"role": "system", "content": "Be\nbrief."},
        {"role": "user", "content": "This?", "images": ["AAAA"]},
        {"role": "assistant", "content": "", "thinking": "Hm", "tool_calls": [native_call]},
        {"role": "tool", "content": "12:00", "tool_call_id": "c1", "tool_name": "tide"},
    ]


@pytest.mark.parametrize(
    ("members", "key", "value"),
    [
        (
            {"max_tokens": 9, "temperature": 0, "stop": "END", "options": {"num_ctx": 8}},
            "options",
            {"num_predict": 9, "temperature": 0, "stop": ["END"], "num_ctx": 8},
        ),
        ({"response_format": {"type": "json_object"}}, "format", "json"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
            "format",
            SCHEMA,
        ),
        ({"response_format": {"type": "text"}}, "format", None),
        ({"reasoning_effort": "none"}, "think", False),
        ({"reasoning": {"effort": "minimal"}, "reasoning_effort": "high"}, "think", "low"),
        ({"tools": TOOLS}, "tools", TOOLS),
        ({"tools": TOOLS, "tool_choice": "none"}, "tools", None),
        ({"stream": None}, "stream", False),
    ],
)
def test_settings_map_to_ollama(members, key, value):
    assert sent("ollama", **members).get(key) == value


@pytest.mark.parametrize("api", ["ollama", "llamacpp-raw"])
@pytest.mark.parametrize(
    ("field", "members"),
    [
        ("n", {"n": 2}),
        ("tool_choice", {"tool_choice": "required"}),
        ("image_url", {"messages": user(image("https://example.com/a.png"))}),
    ],
)
def test_what_cannot_be_expressed_is_refused_by_name_unless_dropped(api, field, members):
    with pytest.raises(Failure, match=f'list "{field}"') as refusal:
        sent(api, **members)
    assert refusal.value.status == 400
    rewritten = chat_request(**members).rewritten(Rewrite(drop=(field,)), "m")
    assert b"example.com" not in calls.first_call(rewritten, Settings(api)).body


def test_ovai_changes_only_streamed_requests():
    assert sent(profile="ovai", reasoning_effort="high")["think"] is None
    assert sent(profile="ovai", stream=False, seed=1) == chat_request(stream=False, seed=1).body


def test_an_ollama_reply_becomes_a_stream_that_needs_no_repair():
    calls = [
        {"function": {"name": "tide", "arguments": {"port": "Hull"}}},
        {"function": {"name": "clock"}},
    ]
    body = ollama_line(message={"thinking": "Hm"})
    body += ollama_line("Noon", logprobs=[{"token": "Noon"}])
    stats = {"eval_count": 2, "total_duration": 9}
    last = ollama_line("", True, {"tool_calls": calls}, done_reason="stop", **stats)
    heard = repaired(body + last, **WITH_USAGE)
    choice = ("Noon", "Hm", [("tide", {"port": "Hull"}), ("clock", {})], "tool_calls")
    assert heard.message == ([choice], usage(0, 2), False)
    assert heard.chunks[-1]["total_duration"] == 9
    assert b'"token":"Noon"' in heard.body
    assert not heard.repairs


def test_an_ollama_reply_without_its_done_line_is_an_error():
    assert repaired(ollama_line("No")).error
    assert repaired(ollama_line("No") + '{"error": "died"}').error["message"] == "died"


def test_an_ollama_payload_beside_an_empty_delta_is_used():
    assert repaired(chunk({"content": ""}, message={"content": "Noon"}) + END).content == "Noon"
    assert repaired(chunk({"content": "Noon"}, message={"content": "Noon"}) + END).content == "Noon"


def test_unstreamed_drops_the_stream_options():
    assert sent("openai-unstreamed", **WITH_USAGE) == chat_request(stream=False).body


def test_granite_goes_raw_except_with_tools():
    assert begun(profile="granite").calls[0].path == "/apply-template"
    assert sent(profile="granite", tools=TOOLS)["stream"] is False


def test_sampling_grammar_and_format_reach_the_raw_route():
    form = {"type": "json_schema", "json_schema": {"schema": SCHEMA}}
    request = chat_request(
        min_p=0.1,
        grammar="root",
        response_format=form,
        max_completion_tokens=9,
        logprobs=True,
        top_logprobs=3,
    )
    body = json.loads(calls.raw_completion_call(request, b'{"prompt": "P"}').body)
    expected = {"prompt": "P", "min_p": 0.1, "grammar": "root", "max_tokens": 9, "n_probs": 3}
    assert body.items() >= expected.items()
    assert body["json_schema"] == SCHEMA and "messages" not in body


def test_raw_tokens_keep_their_boundaries():
    tokens = ["<th", "ink>", "Hm", "</think><response>", "No", "on", "</", "response>"]
    body = "".join(event({"choices": [{"text": token}]}) for token in tokens) + DONE
    heard = repaired(body, profile="granite")
    assert (heard.reasoning, heard.deltas) == ("Hm", ["No", "on"])
