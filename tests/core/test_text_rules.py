"""Each case runs at several delta sizes, and unstreamed.

Each fault has a healthy look-alike beside it.
"""

import pytest

from proxy.core.model.limits import Limits
from proxy.core.rules import RULES
from tests.support.events import (
    DONE,
    END,
    END_CALLS,
    ROLE,
    TOOLS,
    call,
    chunk,
    completion,
    cut_into,
    finish,
    text,
    tool,
)
from tests.support.offline import content_after, is_untouched, outcome, repaired, reply

HULL = ("tide", {"port": "Hull"})
HERMES = '<tool_call>\n{"name": "tide", "arguments": {"port": "Hull"}}\n</tool_call>'
LLAMA = '{"name": "tide", "parameters": {"port": "Hull"}}'
ANALYSIS = "<|channel|>analysis<|message|>Check.<|end|><|start|>assistant"
REQUEST = {"tools": TOOLS, "stop": ["\nGuest:", "abc", "b!"]}


def qwen(**parameters):
    inner = "".join(
        f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in parameters.items()
    )
    return f"<function=tide>\n{inner}</function>\n</tool_call>"


# The rule, what the model said, and the content, reasoning and calls that the client gets.
FAULTS = [
    (
        "think_tags",
        "\n<think>\nCheck\n\nit.\n</think>\n\n  Noon.\n",
        "  Noon.\n",
        "Check\n\nit.",
        [],
    ),
    (
        "think_tags",
        "<think>Hm</think> <response>A </response> B</response>\n",
        "A </response> B",
        "Hm",
        [],
    ),
    ("think_tags", "<think></think>Noon <think>x</think>", "Noon <think>x</think>", "", []),
    ("think_tags", "<think>Check a </thi", "", "Check a </thi", []),
    ("think_tags", "[THINK]a </think> b[/THINK]Noon.", "Noon.", "a </think> b", []),
    ("think_tags", "</mm:think>Noon.", "Noon.", "", []),
    ("think_tags", "<|START_RESPONSE|>Noon.<|END_RESPONSE|>", "Noon.", "", []),
    (
        "think_tags",
        "<reasoning>a\n</reasoning><reasoning>\nb</reasoning>Noon.",
        "Noon.",
        "a\n\nb",
        [],
    ),
    (
        "think_tags",
        "<|open|>think<|sep|>Hm<|close|>think<|sep|><|open|>response<|sep|>Noon."
        "<|close|>response<|sep|><|close|>message<|sep|>",
        "Noon.",
        "Hm",
        [],
    ),
    (
        "thought_channel",
        "<|channel>thought\nHm\n<channel|>A <channel|> B<channel|>",
        "A <channel|> B",
        "Hm",
        [],
    ),
    ("thought_channel", "<|channel>thought<channel|>Noon.", "Noon.", "", []),
    ("harmony", "<|channel|> final<|message|> Noon.", "Noon.", "", []),
    ("harmony", ANALYSIS + "<|channel|>final<|message|>Noon.<|return|>", "Noon.", "Check.", []),
    (
        "harmony",
        "<|channel|>final<|message|>Use <|end|> or <|channel|> there.",
        "Use <|end|> or <|channel|> there.",
        "",
        [],
    ),
    (
        "harmony",
        ANALYSIS + ' to=functions.tide<|channel|>commentary json<|message|>{"port":"Hull"}',
        "",
        "Check.",
        [HULL],
    ),
    (
        "harmony",
        '<|channel|>commentary to=functions.tide<|message|>{"port":"<|call|>"}<|call|>',
        "",
        "",
        [("tide", {"port": "<|call|>"})],
    ),
    ("text_tool_calls", f"\n{HERMES}\n{HERMES}\n", "", "", [HULL, HULL]),
    ("text_tool_calls", f"Let me look.\n{HERMES}\nDone.", "Let me look.\n\nDone.", "", [HULL]),
    (
        "text_tool_calls",
        f"```\ncode\n```\nSee `x`.{HERMES}",
        "```\ncode\n```\nSee `x`.",
        "",
        [HULL],
    ),
    ("text_tool_calls", HERMES.removesuffix("</tool_call>"), "", "", [HULL]),
    (
        "text_tool_calls",
        HERMES.replace("Hull", "</tool_call>"),
        "",
        "",
        [("tide", {"port": "</tool_call>"})],
    ),
    ("text_tool_calls", f"<tool_call> is a tag. {HERMES}", "<tool_call> is a tag. ", "", [HULL]),
    (
        "text_tool_calls",
        "<tool_call>\n" + qwen(port=42, days=3, metric="True"),
        "",
        "",
        [("tide", {"port": "42", "days": 3, "metric": True})],
    ),
    (
        "text_tool_calls",
        qwen(port=" a\n</parameter> b\n"),
        "",
        "",
        [("tide", {"port": " a\n</parameter> b\n"})],
    ),
    (
        "text_tool_calls",
        '[TOOL_CALLS]tide[ARGS]{"port":"Hull"}[TOOL_CALLS]clock{}',
        "",
        "",
        [HULL, ("clock", {})],
    ),
    (
        "text_tool_calls",
        '[TOOL_CALLS] [{"name":"tide","arguments":{"port":"Hull"}}]',
        "",
        "",
        [HULL],
    ),
    (
        "text_tool_calls",
        '<|tool_call|>[{"name":"tide","arguments":"{\\"port\\":\\"Hull\\"}"}]',
        "",
        "",
        [HULL],
    ),
    ("text_tool_calls", f"<|python_tag|>{LLAMA}; {LLAMA}", "", "", [HULL, HULL]),
    ("special_tokens", "Noon.<|im_end|>\n<|endoftext|>", "Noon.", "", []),
    ("special_tokens", "<s>a</s> b</s>", "<s>a</s> b", "", []),
    ("stop_strings", "Noon.\nGuest: and\nGuest:", "Noon.", "", []),
    ("stop_strings", "xab!", "xa", "", []),
]

LOOK_ALIKES = [
    ("think_tags", "Write <think> and then </think>."),
    ("think_tags", "  <response>an XML answer</response>"),
    ("think_tags", "<thin"),
    ("harmony", "analysis shows that <|channel|>final<|message|> opens a message."),
    ("think_tags", "[THINKING] about <reasoning>it</reasoning>"),
    ("think_tags", "</think> ends it."),
    ("thought_channel", "<|channel>thoughts are <channel|>"),
    ("thought_channel", "Gemma writes <|channel>thought\nso<channel|>"),
    ("harmony", "<|channel|> is a marker."),
    ("harmony", "<|channel|>commentary to=functions.launch<|message|>{}<|call|> and so on"),
    ("harmony", '<|channel|>commentary to=functions.launch<|message|>{"now":true}<|call|>'),
    ("text_tool_calls", HERMES.replace("tide", "launch")),
    ("text_tool_calls", HERMES.replace('"}}', '" oops')),
    ("text_tool_calls", HERMES[:40]),
    ("text_tool_calls", f"Like this:\n````md\n```\n{HERMES}\n```\n````\nor ~~~\n{HERMES}\n~~~"),
    ("text_tool_calls", "Write `" + HERMES.replace("\n", "") + "` to call."),
    ("text_tool_calls", f"<think>Perhaps {HERMES}</think>No."),
    ("text_tool_calls", qwen(port="Hull")[:-30]),
    ("text_tool_calls", '{"name": "Hull", "depth": 9}'),
    ("text_tool_calls", '{"name": "tide"}'),
    ("text_tool_calls", f"{LLAMA} is what I would send."),
    ("text_tool_calls", f"Send {LLAMA}"),
    ("text_tool_calls", " \n"),
    ("special_tokens", "A turn ends in <|im_end|> there."),
    ("special_tokens", "It is <s>wrong</s>"),
    ("special_tokens", "Noon <|im_"),
    ("stop_strings", "Noon.\nGuests agree.\nGu"),
]


def heard_in_every_form(rule, said, **request):
    rules = {"split_content": False} | (rule if isinstance(rule, dict) else {rule: True})
    for size in (1, 2, 3, 7, len(said)):
        heard = repaired(ROLE + text(*cut_into(said, size)) + END, rules=rules, **request)
        yield heard.content, heard.reasoning, heard.calls, heard.finish
    heard = repaired(completion({"content": said}), rules=rules, **request)
    yield heard.content, heard.reasoning, heard.calls, heard.finish
    whole = outcome(completion({"content": said}), rules=rules, stream=False, **request).after
    assert whole.content == heard.content
    assert whole.reasoning == heard.reasoning
    assert len(whole.calls) == len(heard.calls)


@pytest.mark.parametrize(("rule", "said", "content", "reasoning", "calls"), FAULTS)
def test_a_fault_is_repaired_however_the_text_is_cut(rule, said, content, reasoning, calls):
    for heard in heard_in_every_form(rule, said, **REQUEST):
        assert heard == (content, reasoning, calls, "tool_calls" if calls else "stop")


@pytest.mark.parametrize(("rule", "said"), LOOK_ALIKES)
def test_a_look_alike_keeps_its_text(rule, said):
    for heard in heard_in_every_form(rule, said, **REQUEST):
        assert heard == (said, "", [], "stop")
    assert not outcome(ROLE + text(*said) + END, rules={rule: True}, **REQUEST).repairs[rule]


@pytest.mark.parametrize(
    ("rule", "said"), [(rule, said) for rule, said, *_ in FAULTS if not RULES[rule].default]
)
def test_text_is_not_edited_by_default(rule, said):
    assert is_untouched(ROLE + text(*said) + END, **REQUEST)


ALL_MARKER_RULES = dict.fromkeys(
    [
        "think_tags",
        "harmony",
        "text_tool_calls",
        "special_tokens",
        "stop_strings",
        "argument_types",
    ],
    True,
)


def test_with_every_marker_rule_on_a_healthy_stream_keeps_its_bytes():
    words = text("\n", "If", " x", "<", "y", ",", "\n", "go", ".")
    body = ROLE + words + call(0, "c1", "clock", "{}") + END_CALLS
    assert is_untouched(body, rules=ALL_MARKER_RULES, **REQUEST)


@pytest.mark.parametrize(
    ("said", "released"),
    [
        ("High tide ", "High tide "),
        ("x <tool_c", "x "),
        ("x <table ", "x <table "),
        ('{"name": "Hull"', '{"name": "Hull"'),
        ('{"de', '{"de'),
    ],
)
def test_only_a_possible_marker_is_held_back(said, released):
    assert content_after(ROLE + text(*said), rules=ALL_MARKER_RULES, **REQUEST) == released


@pytest.mark.parametrize("said", ["<thi", "Noon<|im_end|>", HERMES[:50], "Noon.\nGue"])
def test_held_text_is_released_when_the_stream_fails(said):
    heard = repaired(reply(ROLE + text(*said), cut=True), rules=ALL_MARKER_RULES, **REQUEST)
    assert heard.content == said and heard.error


def test_held_text_has_a_limit_and_is_not_lost():
    said = HERMES[:50] + "x" * 5000
    heard = repaired(
        text(*cut_into(said, 50)) + END,
        rules={"text_tool_calls": True},
        tools=TOOLS,
        limits=Limits(max_held_chars=2000),
    )
    assert "limits.max_held_chars" in heard.error["message"]
    assert said.startswith(heard.content)
    assert len(heard.content) > 2000


def test_logprobs_of_recut_text_stand_once():
    tokens = ["<think>", "Hm", "</th", "ink>No", "on"]
    body = "".join(
        chunk({"content": token}, choice={"logprobs": {"content": [f"lp{n}"]}})
        for n, token in enumerate(tokens)
    )
    heard = repaired(body + END, rules={"think_tags": True})
    assert [heard.body.count(b"lp%d" % n) for n in range(5)] == [1] * 5


def test_starts_inside():
    rules = {"think_tags": {"starts_inside": True}}
    for said in (
        "Check.\n</think>\n\nNoon.",
        "<think>Check.</think>Noon.",
        "Check.\n[BEGIN FINAL RESPONSE]\nNoon.",
    ):
        assert {heard[:2] for heard in heard_in_every_form(rules, said)} == {("Noon.", "Check.")}
    assert is_untouched(ROLE + text("Check.", key="reasoning") + text("Noon.") + END, rules=rules)


@pytest.mark.parametrize(
    ("said", "rule", "members"),
    [
        (HERMES, True, {}),
        (HERMES, True, {"tools": TOOLS, "tool_choice": "none"}),
        (HERMES, {"formats": ["mistral"]}, {"tools": TOOLS}),
        (LLAMA, True, {"tools": TOOLS, "response_format": {"type": "json_object"}}),
    ],
)
def test_text_is_no_call_unless_the_request_and_config_allow_it(said, rule, members):
    forms = heard_in_every_form({"text_tool_calls": rule}, said, **members)
    assert {heard[0] for heard in forms} == {said}


def test_xml_values_follow_the_schema():
    tools = [
        tool(
            "tide",
            a="array",
            b={"anyOf": [{"type": "number"}, {"type": "null"}]},
            c="integer",
            d={"type": ["string", "null"]},
        )
    ]
    written = qwen(a="[1]", b="1.5", c="many", d="7", e="8")
    heard = repaired(text(written) + END, rules={"text_tool_calls": True}, tools=tools)
    assert heard.calls == [("tide", {"a": [1], "b": 1.5, "c": "many", "d": "7", "e": "8"})]


def test_an_answer_ended_by_a_stop_string_finishes_with_stop():
    body = text("Noon.\nGuest: and") + finish("length") + DONE
    assert repaired(body, rules={"stop_strings": True}, **REQUEST).finish == "stop"


def test_reasoning_goes_under_one_key():
    both = chunk({"reasoning": "B", "reasoning_content": "B", "reasoning_details": [1]})
    body = ROLE + text("A", key="reasoning_content") + both + END
    heard = repaired(body, rules={"reasoning_field": {"name": "reasoning"}})
    assert heard.reasoning == "AB"
    assert b"reasoning_content" not in heard.body
    assert b"reasoning_details" in heard.body
    body = ROLE + text("A", key="reasoning_content") + END
    assert is_untouched(body, rules={"reasoning_field": True})


@pytest.mark.parametrize("key", ["content", "reasoning"])
@pytest.mark.parametrize(
    ("deltas", "whole"),
    [
        (("ha", "haha", "haha no", "haha no"), "haha no"),
        (("High", "High tide"), "High tide"),
        (("a", "a", "ab", "abc"), "abc"),
    ],
)
def test_cumulative_deltas_are_cut_to_what_is_new(deltas, whole, key):
    heard = repaired(ROLE + text(*deltas, key=key) + END, rules={"cumulative_content": True})
    assert getattr(heard, key) == whole


@pytest.mark.parametrize(
    "deltas",
    [("\n", "\n", "Hi"), ("1", "10"), ("1", "10", "%"), ("ab",) * 12, ("A", " b", " b", " b c")],
)
def test_deltas_that_only_resemble_cumulative_ones_are_untouched(deltas):
    assert is_untouched(ROLE + text(*deltas) + END, rules={"cumulative_content": True})


@pytest.mark.parametrize(
    ("deltas", "last", "whole"),
    [
        (("High", " tide."), "High tide.", "High tide."),
        (("ha",), "ha", "haha"),
        (("ha", "ha"), "haha", "hahahaha"),
        (("High", " tide"), ".", "High tide."),
    ],
)
def test_final_replay(deltas, last, whole):
    body = text(*deltas) + chunk({"content": last}, "stop") + DONE
    assert repaired(body, rules={"final_replay": True}).content == whole


def test_final_replay_looks_only_at_the_end():
    body = ROLE + text("High", " tide.", "High tide.") + END
    assert is_untouched(body, rules={"final_replay": True})
    restated = finish(choice={"message": {"role": "assistant", "content": "Noon"}})
    heard = repaired(text("No", "on") + restated + DONE, rules={"final_replay": True})
    assert b'"message"' not in heard.body


def test_assume_finished_takes_only_a_clean_end():
    rules = {"assume_finished": True}
    assert repaired(text("Noon"), rules=rules).finish == "stop"
    assert repaired(reply(text("Noon"), cut=True), rules=rules).error
    assert repaired(text("Noon") + text("!")[:40], rules=rules).error


def xml_call(parameters, **settings):
    said = f"<tool_call><function=tide>{parameters}</function></tool_call>"
    body = ROLE + text(*said) + END
    return repaired(body, rules={"text_tool_calls": True}, **{"tools": TOOLS, **settings})


def test_another_parameter_ends_one_that_was_not_closed():
    heard = xml_call("<parameter=port>\nHull\n<parameter=x>\n<parameter=days>\n5\n</parameter>")
    assert heard.calls == [("tide", {"port": "Hull\n<parameter=x>", "days": 5})]


@pytest.mark.parametrize(
    ("schema", "spelled", "value"),
    [
        ({"$ref": "#/$defs/Days"}, "3", 3),
        ({"allOf": [{"$ref": "#/$defs/Days"}]}, "3", 3),
        ({"$ref": "#/$defs/Name"}, "[3]", "[3]"),
        ({"$ref": "#/$defs/Ring"}, "3", "3"),
        ({"items": {}}, "[3]", [3]),
    ],
)
def test_xml_values_follow_references(schema, spelled, value):
    definitions = {
        "Days": {"enum": [3]},
        "Name": {"type": "string"},
        "Ring": {"$ref": "#/$defs/Ring"},
    }
    tools = [
        {
            "function": {
                "name": "tide",
                "parameters": {"properties": {"a": schema}, "$defs": definitions},
            }
        }
    ]
    heard = xml_call(f"<parameter=a>{spelled}</parameter>", tools=tools)
    assert heard.calls == [("tide", {"a": value})]


def test_a_value_that_only_mentions_a_parameter_stays_whole():
    value = "Use <parameter=metric>\n<parameter=port>\n<parameter=days>\nlike so"
    heard = xml_call(f"<parameter=days>\n5\n</parameter><parameter=port>\n{value}\n</parameter>")
    assert heard.calls == [("tide", {"days": 5, "port": value})]


def test_text_is_no_call_to_another_tool_than_the_chosen_one():
    assert not xml_call("", tool_choice={"type": "function", "function": {"name": "clock"}}).calls


def test_cumulative_text_goes_on_after_half_a_character():
    body = ROLE + text("a", "ab", "abc", "abc\ufffd", "abc😀", "abc😀!") + END
    assert repaired(body, rules={"cumulative_content": True}).content == "abc\ufffd😀!"


@pytest.mark.parametrize(
    "body",
    [
        "{'name': 'tide', 'arguments': {'port': 'Hull'}}",
        """{"name": "tide", "arguments": {'port': 'Hull'}}""",
    ],
)
def test_a_call_may_be_written_as_a_python_literal(body):
    heard = repaired(ROLE + text(*f"<tool_call>{body}</tool_call>") + END, tools=TOOLS)
    assert (heard.content, heard.calls) == ("", [HULL])


@pytest.mark.parametrize(
    "arguments", ["{'port': 'Hull'", "{'port': open('x')}", '{"port": "a\\/b",}']
)
def test_what_is_neither_json_nor_a_whole_literal_stays_text(arguments):
    said = f'<tool_call>{{"name": "tide", "arguments": {arguments}}}</tool_call>'
    assert is_untouched(ROLE + text(*said) + END, tools=TOOLS)


@pytest.mark.parametrize("port", ["a}", "[", '5" deep', "it's", "'\"{"])
def test_a_python_string_may_hold_brackets_and_quotes(port):
    body = {"name": "tide", "arguments": {"port": port}}
    heard = repaired(ROLE + text(*f"<tool_call>{body}</tool_call>") + END, tools=TOOLS)
    assert heard.calls == [("tide", {"port": port})]


def test_an_apostrophe_in_the_tags_of_a_call_holds_nothing_back():
    said = "Write <tool_call>{the tool's name}</tool_call> and so on.\n"
    assert content_after(text(*said), tools=TOOLS) == said
    assert repaired(text(said + HERMES) + END, tools=TOOLS).calls == [HULL]
