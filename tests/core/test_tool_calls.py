import json

import pytest

from proxy.core.model.limits import Limits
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
    usage,
)
from tests.support.offline import is_untouched, released_after, repaired, reply

HULL, LEITH = '{"port":"Hull"}', '{"port":"Leith"}'
ONE = [("tide", {"port": "Hull"})]
TWO = [*ONE, ("tide", {"port": "Leith"})]
CLOCK = [("clock", {})]
OPEN = call(0, "c1", "tide", "")


def more(*fragments, index=0):
    return "".join(call(index, arguments=fragment) for fragment in fragments)


HEALTHY = {
    "fragments": OPEN
    + more('{"port":', '"Hull"}')
    + call(1, "c2", "tide", "")
    + more(LEITH, index=1),
    "interleaved": OPEN
    + call(1, "c2", "tide", "")
    + more('{"port":')
    + more(LEITH, index=1)
    + more('"Hull"}'),
    "a fragment restates the start": OPEN + more('{"port":', '{"port":', "1}}"),
    "the same call twice": call(0, "c1", "tide", HULL) + call(1, "c2", "tide", HULL),
    "lone braces": call(0, "c1", "clock", "") + more("{}") + call(1, "c2", "clock", "{}"),
    "braces in a value": OPEN + more('{"port":"', "{}", '","x":', "{}", "}", "\n"),
    "null as a value": OPEN + more('{"port":', "null", "}"),
    "json in a string value": OPEN + more(json.dumps({"port": HULL})),
    "null members on fragments": OPEN
    + chunk(
        {"tool_calls": [{"index": 0, "id": None, "function": {"name": None, "arguments": HULL}}]}
    ),
    "invalid arguments are the model's": OPEN + more('{"port": Hull'),
    "an undeclared tool": call(0, "c1", "moon", "") + chunk({}) + more("{}"),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_calls_pass_byte_for_byte(name):
    assert is_untouched(ROLE + HEALTHY[name] + END_CALLS, tools=TOOLS)


DAMAGED = {
    "index missing": (
        call(None, "c1", "tide", "") + more(HULL, index=None) + call(None, "c2", "tide", LEITH),
        TWO,
    ),
    "index reused": (call(0, "c1", "tide", HULL) + call(0, "c2", "tide", LEITH), TWO),
    "index reused, interleaved": (
        call(0, "c1", "clock", "")
        + call(0, "c2", "tide", "")
        + call(0, "c1", None, "{}")
        + call(0, "c2", None, HULL),
        CLOCK + ONE,
    ),
    "index sparse": (
        call(1, "c1", "tide", "")
        + call(4, "c2", "tide", "")
        + more(HULL, index=1)
        + more(LEITH, index=4),
        TWO,
    ),
    "index counts fragments": (OPEN + more('{"port":', index=1) + more('"Hull"}', index=2), ONE),
    "index counts fragments, header repeated": (
        call(0, "c1", "tide", '{"port":') + call(1, "c1", "tide", '"Hull"}'),
        ONE,
    ),
    "index counts fragments, id repeated": (
        OPEN + call(1, "c1", None, '{"port":') + call(2, "c1", None, '"Hull"}'),
        ONE,
    ),
    "id shared, interleaved": (
        call(0, "c1", "tide", '{"port":')
        + call(1, "c1", "tide", '{"port":')
        + more('"Hull"}')
        + more('"Leith"}', index=1),
        TWO,
    ),
    "sent again in pieces, spaced otherwise": (
        call(0, "c1", "tide", HULL) + call(0, "c1", "tide", '{ "port": ') + more('"Hull" }'),
        ONE,
    ),
    "id shared, index reused, other spacing in a value": (
        call(0, "c1", "tide", HULL) + call(0, "c1", "tide", '{"port":') + more('"Hu ll"}'),
        [*ONE, ("tide", {"port": "Hu ll"})],
    ),
    "id changes before a nested object": (
        call(0, "c1", "tide", '{"port":')
        + call(0, "c2", "tide", HULL)
        + call(0, "c3", "tide", "}"),
        [("tide", {"port": {"port": "Hull"}})],
    ),
    "arguments null": (call(0, "c1", "clock", "null"), CLOCK),
    "placeholder encoded twice": (OPEN + more('"{}"', HULL), ONE),
    "no index, no id": (call(None, None, "tide", HULL) + call(None, None, "tide", HULL), ONE * 2),
    "index reused, no id": (
        call(0, None, "tide", HULL) + call(0, None, "tide", "") + more('{"port":', '"Leith"}'),
        TWO,
    ),
    "id shared": (call(0, "c1", "tide", HULL) + call(1, "c1", "tide", LEITH), TWO),
    "id shared, index reused": (call(0, "c1", "tide", HULL) + call(0, "c1", "tide", LEITH), TWO),
    "id numeric": (call(0, 7, "tide", HULL), ONE),
    "id changes": (OPEN + call(0, "c2", None, '{"port":') + call(0, "c3", None, '"Hull"}'), ONE),
    "id changes, name repeated": (
        OPEN + call(0, "c2", "tide", '{"port":') + call(0, "c3", "tide", '"Hull"}'),
        ONE,
    ),
    "header repeated": (OPEN + call(0, "c1", "tide", HULL) + OPEN, ONE),
    "blank continuation": (OPEN + call(0, "", "", HULL, type=""), ONE),
    "name late": (call(0, "c1", None, '{"port":') + call(0, None, "tide", '"Hull"}'), ONE),
    "name in pieces": (call(0, "c1", "ti") + call(0, None, "de") + more(HULL), ONE),
    "name with channel markup": (call(0, "c1", "functions.tide<|channel|>commentary", HULL), ONE),
    "arguments as an object": (call(0, "c1", "tide", {"port": "Hull"}), ONE),
    "arguments empty": (call(0, "c1", "clock", "") + call(0, "c2", "clock"), CLOCK * 2),
    "placeholder": (call(0, "c1", "tide", {}) + more('{"port":', '"Hull"}'), ONE),
    "placeholder glued": (OPEN + more("{}" + HULL), ONE),
    "placeholders, interleaved": (
        call(0, "c1", "tide", "{}")
        + call(1, "c2", "tide", "{}")
        + more(HULL)
        + more(LEITH, index=1),
        TWO,
    ),
    "sent again": (OPEN + more('{"port":', '"Hull"}', '{"po', 'rt": "Hull"}'), ONE),
    "sent again with the header": (OPEN + more(HULL) + call(0, "c1", "tide", HULL), ONE),
    "encoded twice": (OPEN + more(*cut_into(json.dumps(HULL), 3)), ONE),
    "not a list": (chunk({"tool_calls": {"function": {"name": "tide", "arguments": HULL}}}), ONE),
    "blank filler": (
        chunk({"tool_calls": [{"index": 0, "function": {"name": "", "arguments": ""}}]})
        + call(0, "c1", "tide", HULL),
        ONE,
    ),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_damaged_calls_are_restored(name):
    body, calls = DAMAGED[name]
    heard = repaired(ROLE + body + END, tools=TOOLS)
    assert (heard.calls, heard.finish) == (calls, "tool_calls")


def test_a_name_that_is_the_start_of_another_waits_for_its_end():
    tools = [tool("get"), tool("get_tide")]
    body = call(0, "c1", "get") + call(0, None, "_tide") + more("{}") + END
    assert repaired(body, tools=tools).calls == [("get_tide", {})]
    assert is_untouched(ROLE + call(0, "c1", "get", "") + more("{}") + END_CALLS, tools=tools)


def test_a_late_id_is_the_one_that_counts():
    heard = repaired(call(0, None, "tide", "") + call(0, "real", None, HULL) + END, tools=TOOLS)
    assert heard.raw_calls[0]["id"] == "real"


def test_the_opener_and_each_fragment_leave_as_they_arrive():
    deltas = released_after(ROLE + OPEN + more('{"port":', '"Hu'), tools=TOOLS)
    arguments = [delta["tool_calls"][0]["function"]["arguments"] for delta in deltas[1:]]
    assert arguments == ["", '{"port":', '"Hu']


@pytest.mark.slow
def test_a_large_file_write_arrives_whole():
    arguments = json.dumps({"port": 'a "line"\n' * 100_000})
    fragments = more(*cut_into(arguments, 200), arguments, index=None)
    heard = repaired(call(None, None, "tide", "") + fragments + END, tools=TOOLS)
    assert heard.raw_calls[0]["arguments"] == arguments


def test_cut_arguments_stay_cut():
    cut = ROLE + OPEN + more('{"port":"Hu')
    assert is_untouched(cut + finish("length") + DONE, tools=TOOLS)
    body = cut + finish("tool_calls", usage=usage(5, 9)) + DONE
    assert repaired(body, tools=TOOLS, max_tokens=9).finish == "length"
    assert repaired(cut + DONE, tools=TOOLS).error
    heard = repaired(ROLE + call(0, "c1", "clock", "") + finish("length") + DONE, tools=TOOLS)
    assert heard.calls == [("clock", "")]


def test_held_arguments_are_released_when_the_stream_fails():
    heard = repaired(reply(ROLE + OPEN + more('"{\\"po'), cut=True), tools=TOOLS)
    assert heard.raw_calls[0]["arguments"] == '"{\\"po' and heard.error


@pytest.mark.parametrize(
    ("body", "lost"), [(OPEN, "required arguments"), (call(0, "c1", None, HULL), "without a name")]
)
def test_what_was_lost_is_reported_and_not_invented(body, lost):
    assert lost in repaired(ROLE + body + END_CALLS, tools=TOOLS).error["message"]


def test_stop_stays_under_a_named_tool_choice():
    named = {"type": "function", "function": {"name": "tide"}}
    assert is_untouched(ROLE + call(0, "c1", "tide", HULL) + END, tools=TOOLS, tool_choice=named)


def test_vendor_fields_survive():
    delta = {"tool_calls": [{"extra_content": {"google": {"thought_signature": "c2ln"}}}]}
    signature = chunk(delta)
    heard = repaired(call(None, "c1", "tide", HULL) + signature + END, tools=TOOLS)
    assert heard.calls == ONE and heard.body.count(b"c2ln") == 1


def test_other_tool_types_pass():
    opener = {"index": 0, "id": "c1", "type": "custom", "custom": {"name": "sh", "input": ""}}
    body = chunk({"tool_calls": [opener]})
    body += chunk({"tool_calls": [{"index": 0, "custom": {"input": "ls"}}]})
    assert is_untouched(ROLE + body + END_CALLS)


def test_held_arguments_have_a_limit():
    body = OPEN + more('"', *["x" * 1000] * 20) + END
    heard = repaired(body, tools=TOOLS, limits=Limits(max_held_chars=10_000))
    assert "limits.max_held_chars" in heard.error["message"]


def test_localai_sends_its_text_again_with_each_call():
    def resent(index):
        entry = {"index": index, "function": {"arguments": HULL}}
        resending = chunk({"content": "LetLet me.", "tool_calls": [entry]})
        return call(index, f"c{index}", "tide", "") + resending

    body = ROLE + text("Let", "Let", " me.") + resent(0) + resent(1) + END_CALLS
    heard = repaired(body, profile="localai", tools=TOOLS)
    assert (heard.content, heard.calls) == ("Let me.", ONE * 2)


@pytest.mark.parametrize(
    ("body", "cut"),
    [
        (call(0, "c1", "tide", '{"port":"Le') + call(0, "c2", "tide", HULL), '{"port":"Le'),
        (OPEN + more('{"port":') + call(0, "c2", "tide", "") + more(HULL), '{"port":'),
    ],
)
def test_a_cut_call_does_not_swallow_the_next_one_at_its_index(body, cut):
    assert repaired(ROLE + body + END_CALLS, tools=TOOLS).calls == [("tide", cut), *ONE]


RESTATED = [HULL[:end] for end in range(1, len(HULL) + 1)]


@pytest.mark.parametrize(
    "fragments",
    [
        RESTATED,
        [*RESTATED[3::4], HULL],
        ["{", HULL],
        ['{"po', 'rt":', HULL],
        ['{"port":', HULL, HULL],
        [*RESTATED, HULL],
    ],
)
@pytest.mark.parametrize("repeats_header", [False, True])
def test_arguments_that_each_fragment_restates_come_once(fragments, repeats_header):
    header = ("c1", "tide") if repeats_header else (None, None)
    entries = "".join(call(0, *header, fragment) for fragment in fragments)
    heard = repaired(ROLE + OPEN + entries + call(1, "c2", "tide", LEITH) + END_CALLS, tools=TOOLS)
    assert (heard.calls, heard.finish) == (TWO, "tool_calls")


def arguments_in(deltas):
    entries = [entry for delta in deltas for entry in delta.get("tool_calls", [])]
    return "".join(entry["function"]["arguments"] for entry in entries)


def test_restated_arguments_stream_once_that_is_clear():
    assert arguments_in(released_after(OPEN + more(*RESTATED[:5]))) == HULL[:5]


NESTED = ('{"port":', '{"port":"Hull"}')


def test_nested_arguments_that_begin_alike_keep_their_bytes():
    assert is_untouched(ROLE + OPEN + more(*NESTED, "}") + END_CALLS)
    other = call(1, "c2", "tide", LEITH)
    assert is_untouched(ROLE + OPEN + more(*NESTED) + other + more("}") + END_CALLS)


def test_a_fragment_that_only_repeats_the_start_is_no_sign_of_restating():
    level = '{"port":'
    fragments = more(level, level, level * 2, level * 2 + "1}}}}}}")
    assert is_untouched(ROLE + OPEN + fragments + END_CALLS)


def test_text_does_not_overtake_a_fragment_in_doubt():
    assert is_untouched(ROLE + OPEN + more(*NESTED) + text("So.") + more("}") + END_CALLS)


def test_nested_arguments_that_the_limit_cuts_stay_cut():
    deltas = released_after(ROLE + OPEN + more(*NESTED) + finish("length") + DONE)
    assert arguments_in(deltas) == "".join(NESTED)
