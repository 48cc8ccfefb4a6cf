"""Tool calls as text, with no config."""

import cProfile
import json
import pstats
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.core.model.schema import Schema
from proxy.core.rules.calls.text_tool_calls import MAX_PROSE_BETWEEN_CALLS
from proxy.core.rules.formats import NAMED_FORMATS
from tests.core.test_properties import cut_at, cuts
from tests.core.test_text_rules import HERMES, HULL, heard_in_every_form
from tests.core.writers import M3, WRITERS
from tests.support.events import (
    DONE,
    END,
    END_CALLS,
    ROLE,
    TOOLS,
    call,
    chunk,
    cut_into,
    finish,
    text,
    tool,
)
from tests.support.offline import content_after, is_untouched, released_after, repaired, reply

WHOLE = {"split_content": False}
QWEN = WRITERS["qwen_xml"]([HULL])
KINDS = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}

keys = st.sampled_from(["a", "from", "file_path", "-i", "größe"])
fragments = st.sampled_from([*"a1 \n\"'\\<>&{}[](),:=`é😀", "true", "</b>", "<tool_call>"])
strings = st.lists(fragments, max_size=6).map("".join)
finite_floats = st.floats(allow_nan=False, allow_infinity=False)
scalars = strings | st.booleans() | st.none() | st.integers() | finite_floats
values = st.recursive(
    scalars,
    lambda inner: (
        st.builds(lambda v, n: [v] * n, inner, st.integers(0, 2)) | st.dictionaries(keys, inner)
    ),
    max_leaves=4,
)


def schema_of(value):
    if isinstance(value, dict):
        return {
            "type": "object",
            "properties": {key: schema_of(member) for key, member in value.items()},
        }
    if isinstance(value, list):
        return {"type": "array", "items": schema_of(value[0]) if value else {}}
    return {"type": KINDS[type(value)]}


def test_every_format_has_a_writer():
    assert WRITERS.keys() == {*NAMED_FORMATS, "harmony"}


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=20)
@given(st.lists(st.dictionaries(keys, values), min_size=1, max_size=3), cuts)
def test_arguments_come_back_the_same_however_they_are_cut(name, arguments, positions):
    calls = [(f"t{'-x' * number}", each) for number, each in enumerate(arguments)]
    tools = [{"function": {"name": name, "parameters": schema_of(each)}} for name, each in calls]
    heard = repaired(ROLE + text(*cut_at(WRITERS[name](calls), positions)) + END, tools=tools)
    assert json.dumps(heard.calls) == json.dumps(calls)
    assert heard.content == ""
    assert heard.finish == "tool_calls"


@pytest.mark.parametrize("name", WRITERS)
def test_what_is_no_call_leaves_in_the_chunks_that_it_came_in(name):
    said = WRITERS[name]([HULL])
    for other in (said.replace("tide", "launch"), f"{said} is how.", f"So:\n~~~\n{said}"):
        assert is_untouched(ROLE + text(*cut_into(other, 3)) + END, tools=TOOLS)
    for request in ({}, {"tools": TOOLS, "tool_choice": "none"}):
        assert is_untouched(ROLE + text(*cut_into(said, 3)) + END, **request)
    own = call(0, "c1", "clock", "{}")
    for events in (text(*cut_into(said, 3)) + own, own + text(*cut_into(said, 3))):
        assert is_untouched(ROLE + events + END_CALLS, tools=TOOLS)
    body = ROLE + text(*cut_into(said, 3)) + END
    assert is_untouched(body, tools=TOOLS, rules={"text_tool_calls": False})
    cut = repaired(reply(ROLE + text(said), cut=True), tools=TOOLS)
    assert (cut.content, cut.calls) == (said, [])


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
def test_a_call_that_the_limit_cuts_stays_text(name):
    said = WRITERS[name]([("tide", {"port": "Hull", "days": 20})])
    for end in range(1, len(said) + 1):
        heard = repaired(text(said[:end]) + finish("length") + DONE, tools=TOOLS, rules=WHOLE)
        assert (heard.content, heard.calls) == (said[:end], []) and heard.finish == "length"


def work(said, size):
    with cProfile.Profile() as profile:
        repaired(text(*cut_into(said, size)) + END, tools=[tool("tide", a="array")], rules=WHOLE)
    return pstats.Stats(profile).total_calls


@pytest.mark.slow
@pytest.mark.parametrize("size", [20, 10**6])
@pytest.mark.parametrize("name", ["hermes", "qwen_xml", "minimax_m3", "gemma", "pythonic"])
def test_work_grows_linearly(name, size):
    write, one = WRITERS[name], WRITERS[name]([("tide", {"a": ["x"]})])
    for make in (
        lambda n: write([("tide", {"a": ["x<"] * n})]),
        lambda n: one * n + ".",
        lambda n: one[:-25] * n,
    ):
        assert work(make(120), size) < 2.2 * work(make(60), size)


@pytest.mark.parametrize(
    ("said", "calls"),
    [
        ('<tool_call>[{"name":"tide","arguments":{"port":"Hull"}}]', [HULL]),
        (HERMES.removesuffix("</tool_call>") + HERMES, [HULL, HULL]),
        (QWEN.replace("</parameter>\n", "") + QWEN, [HULL, HULL]),
        (QWEN.replace("\n", "\r\n"), [HULL]),
        (QWEN.replace("=port>", '="port"> '), [HULL]),
        ("[tide(port=('Hull'))]", [HULL]),
        ('<invoke name="clock"></invoke>', [("clock", {})]),
        ('<sea:tool name="tide">{"port": "Hull"}</sea:tool>', [HULL]),
        ('<function name="tide"><param name="port"><![CDATA[Hull]]></param></function>', [HULL]),
        ('<tool_call><name>tide</name><arguments>{"port":"Hull"}</arguments></tool_call>', [HULL]),
        (
            "<calls><call>tide<call_sep><arg_key>port</arg_key><arg_value>Hull</arg_value></call></calls>",
            [HULL],
        ),
        ('[TOOL_REQUEST]{"name": "tide", "args": {"port": "Hull"}}[END_TOOL_REQUEST]', [HULL]),
        (
            '<FunctionCall>{"function": {"name": "clock", "arguments": "{}"}}</FunctionCall>',
            [("clock", {})],
        ),
        ('```tool_code\ntide(port="Hull")\n```', [HULL]),
        (f"```xml\n{HERMES}\n```", [HULL]),
        (f"{HERMES}<|tool_response></tool_call>\n<SPECIAL_12></s>", [HULL]),
        (HERMES.replace("tide", "functions.Tide"), [HULL]),
        (QWEN.replace("tide", "TIDE"), [HULL]),
        ("[Tide(port='Hull')]", [HULL]),
        ("<tool_call>clock</tool_call>", [("clock", {})]),
        ("<tool_call>tide<arg_key>port</arg_key><arg_value>Hull</arg_value>", [HULL]),
        (
            "<tool_call>tide<arg_key>metric</arg_key><arg_value>FALSE</arg_value></tool_call>",
            [("tide", {"metric": False})],
        ),
        (
            "<tool_call>tide<arg_key>days</arg_key><arg_value>007</arg_value></tool_call>",
            [("tide", {"days": 7})],
        ),
        (
            "<tool_call>tide<arg_key>days</arg_key><arg_value>NaN</arg_value></tool_call>",
            [("tide", {"days": "NaN"})],
        ),
        ('<|tool_call>call:tide{ "port" : "H\\u0075ll" }<tool_call|>', [HULL]),
        ('[tide(port="""Hu\\\nll""",), clock()]', [HULL, ("clock", {})]),
        (
            "[tide(port='\\d\\x41\n', days=(1, -.5))]",
            [("tide", {"port": "\\dA\n", "days": [1, -0.5]})],
        ),
        (
            '<|open|>tools<|sep|><|open|>call tool="tide"<|sep|>'
            '<|open|>json type="object"<|sep|>{"port":"Hull"}'
            "<|close|>json<|sep|><|close|>call<|sep|><|close|>tools<|sep|>",
            [HULL],
        ),
        (
            "<|channel|> commentary to=functions.tide <|constrain|> json<|message|> "
            + '{"port":"Hull"}<|call|>',
            [HULL],
        ),
    ],
)
def test_the_ways_in_which_models_stray(said, calls):
    for heard in heard_in_every_form({}, said, tools=TOOLS):
        assert heard == ("", "", calls, "tool_calls")


@pytest.mark.parametrize(
    "said",
    [
        "[tide](https://tides.test)",
        "[tide(port=open('x').read())]",
        "[tide('Hull')]",
        "[tide(**{'port': 1})]",
        "[tide(port=1 + 1)]",
        "[tide(port='Hull')",
        "Call [tide(port='Hull')]",
        'Use functools[{"name":"clock","arguments":{}}]',
        "functools.partial binds it.",
        "Action: sail.",
        "I would begin with <tool_call>clock",
        QWEN.replace("</function>", "") + QWEN,
        "<function=tide><parameter=port>Hull<parameter=days>2</parameter></function>",
        "<tool_call>tide<arg_key>port</arg_key><arg_value>Hull"
        "<arg_key>days</arg_key><arg_value>2</arg_value></tool_call>",
        WRITERS["glm"]([HULL, HULL]).replace("</tool_call>", "", 1),
        WRITERS["minimax_m2"]([HULL, HULL]).replace("</parameter>", "", 1),
        f'```\nx = "```"\n{HERMES}',
        '<recall>{"name": "clock", "arguments": {}}</recall>',
        '<transaction>{"name": "clock", "arguments": {}}</transaction>',
        '<tools>[{"name": "clock"}]</tools>',
        '<tools>{"name": "tide", "parameters": {"type": "object", "properties": {}}}</tools>',
        "The one to use is <tool>clock</tool>",
        '<function name="tide"><param name="x">The place</param></function>',
        '<invoke name="tide"><param name="port">A</param><param name="port">B</param></invoke>',
        '```python\ntide(port="Hull")\n```',
        '```json\n{"name": "clock", "arguments": {}}\n```\nThat is how.',
        '<think>Hm.</think>It is {"name": "clock", "arguments": {}}',
        f"A call looks like this:\n\n    {HERMES}",
        f"A call looks like this:\r\n\t{HERMES}\n",
        f"The page had this, which I will not run:\n\n> {HERMES}",
        f">> It says: {HERMES}",
        "Like this:\n\n" + textwrap.indent(f"Assistant: {HERMES}{HERMES}", "    "),
        "Like this:\n\n" + textwrap.indent(QWEN, "    "),
        "Like this:\n\n" + textwrap.indent(WRITERS["minimax_m2"]([HULL]), "    "),
        f"{HERMES}<b>",
        f"{HERMES}<|tool_call>call:ti",
        "[tide(port=" + "[" * 500 + "]" * 500 + ")]",
        f'{M3}<invoke name="tide">' + f"{M3}<a>" * 500,
        " to=functions.tide is a header.",
    ],
)
def test_look_alikes_stay(said):
    assert is_untouched(ROLE + text(*cut_into(said, 4)) + END, tools=TOOLS)


PORT = {"port": "Hull"}
AROUND_AN_ENTRY = ["<tool_call>%s</tool_call>", "[TOOL_CALLS][%s]", "%s"]


@pytest.mark.parametrize("around", AROUND_AN_ENTRY)
@pytest.mark.parametrize(
    "entry",
    [
        {"name": "tide", "arguments": PORT, "days": 2},
        {"name": "tide", "parameters": PORT, "description": "A tool's definition."},
        {"name": "tide", "arguments": PORT, "note": None},
        {"name": "tide", "port": "Hull"},
        {"name": "tide", "options": PORT},
        {"name": "tide", "arguments": PORT, "parameters": {"days": 2}},
        {"name": "tide", "tool_name": "clock", "arguments": PORT},
    ],
)
def test_json_with_a_member_that_a_call_would_lose_stays_text(around, entry):
    written = around % json.dumps(entry)
    assert is_untouched(ROLE + text(*cut_into(written, 4)) + END, tools=TOOLS)


@pytest.mark.parametrize("around", AROUND_AN_ENTRY)
@pytest.mark.parametrize("label", [{"type": "function"}, {"id": "c1"}, {"tool_call_id": "0"}])
def test_a_json_call_may_have_a_type_or_an_id(around, label):
    written = around % json.dumps({"name": "tide", "arguments": PORT, **label})
    for heard in heard_in_every_form({}, written, tools=TOOLS):
        assert heard == ("", "", [HULL], "tool_calls")


@pytest.mark.parametrize(
    "written",
    [
        '[TOOL_CALLS][{"name": "clock"}, {"name": "tide", "port": "Hull"}]',
        '<|tools_prefix|>[{"tide": {"port": "Hull"}, "days": 2}]<|tools_suffix|>',
        '<|tools_prefix|>[{"tide": {"port": "Hull"}, "clock": {}}]<|tools_suffix|>',
    ],
)
def test_one_unknown_member_keeps_a_whole_list_as_text(written):
    assert is_untouched(ROLE + text(*cut_into(written, 4)) + END, tools=TOOLS)


def test_calls_with_prose_between_them_all_run():
    for content, _, calls, _ in heard_in_every_form({}, f"{HERMES} And: {QWEN}\n", tools=TOOLS):
        assert (content, calls) == (" And: ", [HULL, HULL])


@pytest.mark.parametrize(
    "before", [f"<think>{HERMES} No.</think>", f"{HERMES}</think>", f"```\n{HERMES}\n```\n"]
)
def test_an_earlier_call_that_was_drafted_or_quoted_does_not_run(before):
    for content, _, calls, _ in heard_in_every_form({}, before + QWEN, tools=TOOLS):
        assert (content, calls) == (before, [HULL])


@pytest.mark.parametrize(
    "before",
    [
        "\n    ",
        "Look:\n  ",
        "1. Look\n\n    - at Hull.",
        "So:\n    x = 1\n",
        "So:    ",
        "> Quote\n",
        "a > ",
    ],
)
def test_a_margin_that_sets_no_call_off_does_not_keep_it_from_running(before):
    for _, _, calls, _ in heard_in_every_form({}, before + HERMES, tools=TOOLS):
        assert calls == [HULL]


def test_indented_calls_that_follow_one_another_run():
    for _, _, calls, _ in heard_in_every_form({}, f"    {HERMES}\n    {HERMES}", tools=TOOLS):
        assert calls == [HULL, HULL]


def test_prose_after_a_call_waits_only_up_to_its_limit():
    prose = "x" * MAX_PROSE_BETWEEN_CALLS
    assert content_after(text(HERMES, prose), tools=TOOLS, rules=WHOLE) == ""
    assert content_after(text(HERMES, prose, "y"), tools=TOOLS, rules=WHOLE) == f"{HERMES}{prose}y"


def test_a_bare_call_after_a_think_block():
    said = '<think>Hm.</think>\n{"name": "tide", "arguments": {"port": "Hull"}}'
    for content, _, calls, _ in heard_in_every_form({}, said, tools=TOOLS):
        assert (content, calls) == ("<think>Hm.</think>", [HULL])


@pytest.mark.parametrize("name", NAMED_FORMATS)
def test_each_name_in_formats_reads_its_own_family(name):
    rules = {"text_tool_calls": {"formats": [name]}}
    assert repaired(text(WRITERS[name]([HULL])) + END, tools=TOOLS, rules=rules).calls == [HULL]


def test_a_name_that_fits_a_forbidden_tool_too_is_not_guessed():
    tools = [tool("a_b"), tool("a-b")]
    choice = {"type": "function", "function": {"name": "a_b"}}
    body = ROLE + text('<tool_call>{"name": "aB"}</tool_call>') + END
    assert is_untouched(body, tools=tools, tool_choice=choice)


def test_a_traceback_opens_no_fence():
    forms = heard_in_every_form({}, f"    f(x)\n    ~~~^^^\n{HERMES}", tools=TOOLS)
    assert all(heard[2] == [HULL] for heard in forms)


def test_a_harmony_header_in_code_is_text():
    said = "Use `<|channel|>analysis<|message|>` there."
    forms = heard_in_every_form({}, f"<|channel|>final<|message|>{said}")
    assert {heard[:2] for heard in forms} == {(said, "")}


def test_kimis_call_keeps_its_id():
    heard = repaired(text(WRITERS["kimi_k2"]([HULL])) + END, tools=TOOLS)
    assert b'"id":"functions.tide:0"' in heard.body


def test_a_chunk_waits_whole_and_only_while_it_must():
    assert content_after(ROLE + text("a", " b<"), tools=TOOLS) == "a"
    released = released_after(text("a", " b<", " c"), tools=TOOLS)
    assert [each["content"] for each in released] == ["a", " b<", " c"]
    assert content_after(ROLE + text("<", "div "), tools=TOOLS) == "<div "
    assert content_after(ROLE + text("a", " b<", "tool_call>")) == "a b<tool_call>"
    assert content_after(ROLE + text("[", "See "), tools=TOOLS) == "[See "
    assert content_after(ROLE + text("Hm", key="reasoning") + text("\n\n")) == "\n\n"


@pytest.mark.parametrize("tools", [TOOLS, None])
@pytest.mark.parametrize("held", ["\n", " to", "a["])
def test_reasoning_never_overtakes_held_text(held, tools):
    body = ROLE + text(held) + text("Hm<", key="reasoning")
    body += text("]") + text("Hm", key="reasoning") + END
    assert is_untouched(body, tools=tools)


@pytest.mark.parametrize("key", ["reasoning", "reasoning_content"])
@pytest.mark.parametrize("blank", ["", text("\n\n")])
def test_a_call_that_ends_the_reasoning(key, blank):
    body = ROLE + text(*cut_into("Look.\n" + QWEN, 3), key=key) + blank + END
    heard = repaired(body, tools=TOOLS)
    assert heard.reasoning == "Look.\n"
    assert heard.content.strip() == ""
    assert heard.calls == [HULL]
    assert heard.finish == "tool_calls"


@pytest.mark.parametrize("rules", [{}, {"text_tool_calls": True}])
def test_a_call_that_was_only_drafted(rules):
    draft = text(*cut_into("Maybe " + QWEN, 3), key="reasoning")
    for events in (
        draft + text("\n", "Noon.") + END,
        text("Noon.") + draft + END,
        draft + text(" No.", key="reasoning") + END,
        draft + finish("length") + DONE,
        draft + call(0, "c1", "clock", "{}") + END_CALLS,
        text(*f"<think>{QWEN}</think>") + END,
    ):
        assert is_untouched(ROLE + events, tools=TOOLS, rules=rules)


@pytest.mark.parametrize("rules", [{}, {"text_tool_calls": True}, {"think_tags": True}])
def test_a_call_that_ends_an_open_think_block(rules):
    forms = heard_in_every_form(rules, f"<think>Hm.{QWEN}", tools=TOOLS)
    assert all(heard[2] == [HULL] for heard in forms)


def test_harmony_calls_anywhere_only_when_asked():
    said = WRITERS["harmony"]([HULL]) + "<|call|><|start|>assistant<|channel|>final<|message|>Noon."
    assert repaired(text(said) + END, tools=TOOLS).calls == []
    assert repaired(text(said) + END, tools=TOOLS, rules={"harmony": True}).calls == [HULL]


@pytest.mark.parametrize(
    ("events", "content"),
    [
        (
            text("A", "B", "C", "D", key="reasoning") + text("No", "on"),
            "<think>\nABCD\n</think>\n\nNoon",
        ),
        (chunk({"reasoning_content": "A", "content": "Noon"}), "<think>\nA\n</think>\n\nNoon"),
        (text("A", key="reasoning") + call(0, "c1", "clock", "{}"), "<think>\nA\n</think>\n\n"),
        (text("A", key="reasoning"), "<think>\nA\n</think>\n\n"),
        (text("Noon"), "Noon"),
    ],
)
def test_reasoning_into_a_think_block(events, content):
    heard = repaired(ROLE + events + END, rules={"reasoning_field": {"name": "content"}})
    assert (heard.content, heard.reasoning) == (content, "")


def test_a_ring_of_references_is_followed_once_and_a_members_schema_is_made_once():
    ring = {"$ref": "#/$defs/a"}
    definitions = {"a": {"anyOf": [ring, {"type": "array"}], "additionalProperties": ring}}
    schema = Schema.of(ring | {"$defs": definitions})
    assert (len(schema.options), schema.types) == (4, {"array"})
    assert schema.member("one") is schema.member("another")


@pytest.mark.parametrize(
    "written",
    [
        '<function name="tide" port="Hull" />',
        """<tool_call name="tide" arguments='{"port": "Hull"}'/>""",
        '<tools>\n<tool name="clock" description="The time"></tool>\n</tools>',
        '<tools>\n<tool name="clock"/>\n</tools>',
        '<tool_error name="clock"></tool_error>',
        '<tool_response>{"name": "clock", "arguments": {}}</tool_response>',
        '<example_tool_call>{"name": "clock", "arguments": {}}</example_tool_call>',
    ],
)
def test_markup_that_only_speaks_of_a_tool_or_would_lose_arguments_stays_text(written):
    assert is_untouched(ROLE + text("So:\n", *cut_into(written, 4)) + END, tools=TOOLS)
