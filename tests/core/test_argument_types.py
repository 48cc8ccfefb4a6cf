"""Arguments against their tool's schema, with no config."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.core.test_formats import keys, schema_of, values
from tests.core.test_properties import cut_at, cuts
from tests.support.events import DONE, END_CALLS, ROLE, TOOLS, call, cut_into, finish, tool
from tests.support.offline import is_untouched, released_after, repaired, reply

ROUTE = [
    tool(
        "route",
        ports="array",
        note="string",
        days="integer",
        metric="boolean",
        either={"type": ["string", "array"]},
        stops={"items": {"type": "object"}},
        speed={"anyOf": [{"type": "number"}, {"enum": ["7", "auto"]}]},
        loose={"anyOf": [{"type": "integer"}, {"description": "Anything"}]},
        deck={"type": "string", "enum": ["1", "2"]},
        maybe={"type": ["integer", "null"]},
        tags={"patternProperties": {"^x": {}}, "additionalProperties": {"type": "integer"}},
    )
]
SIZES = pytest.mark.parametrize("size", [1, 5, 999])


def calling(fragments):
    events = "".join(call(0, arguments=fragment) for fragment in fragments)
    return ROLE + call(0, "c1", "route", "") + events


def stringified(value, schema):
    """With each value that is not a string turned into one, from the inside out."""
    if isinstance(value, dict):
        value = {key: stringified(value[key], schema["properties"][key]) for key in value}
    elif isinstance(value, list):
        value = [stringified(item, schema["items"]) for item in value]
    return value if schema["type"] == "string" else json.dumps(value)


def offering(schema):
    return [{"type": "function", "function": {"name": "route", "parameters": schema}}]


@given(st.dictionaries(keys, values, min_size=1), cuts, st.sampled_from([None, 1]))
def test_arguments_that_fit_leave_byte_for_byte(arguments, positions, indent):
    body = calling(cut_at(json.dumps(arguments, indent=indent), positions)) + END_CALLS
    assert is_untouched(body, tools=offering(schema_of(arguments)))


@given(st.dictionaries(keys, values, min_size=1), cuts)
def test_values_that_were_turned_into_strings_come_back(arguments, positions):
    schema = schema_of(arguments)
    damaged = stringified(arguments, schema)
    heard = repaired(calling(cut_at(damaged, positions)) + END_CALLS, tools=offering(schema))
    assert json.dumps(heard.calls) == json.dumps([("route", arguments)])


@SIZES
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ('{"note": 1.50, "deck": 2}', {"note": "1.50", "deck": "2"}),
        ('{"note": true}', {"note": "true"}),
        ('{"metric": "True", "maybe": "null"}', {"metric": True, "maybe": None}),
        ('{"metric": False, "note": \'a\'}', {"metric": False, "note": "a"}),
        ("""{"ports": "['Hull']"}""", {"ports": ["Hull"]}),
        ("{'days': '3', 'note': 'a}', 'maybe': None}", {"days": 3, "note": "a}", "maybe": None}),
        ('{"input": {"days": "3"}}', {"days": 3}),
        ('{"route": {"days": 3}}', {"days": 3}),
        ('{"ports": {"item": ["Hull"]}}', {"ports": ["Hull"]}),
        ('{"name": "route", "arguments": "{\\"days\\": 3}"}', {"days": 3}),
    ],
)
def test_the_one_reading_that_fits(written, meant, size):
    heard = repaired(calling(cut_into(written, size)) + END_CALLS, tools=ROUTE)
    assert json.dumps(heard.calls) == json.dumps([("route", meant)])


@SIZES
@pytest.mark.parametrize(
    "arguments",
    [
        {"note": '"ports": "[1]"', "either": "[1]", "ports": ["[1]"], "other": "[1]"},
        {"speed": "7", "loose": "3", "tags": {"x": "3"}},
        {"ports": "Hull"},
        {"ports": {"except": ["Hull"]}},
        {"ports": {"item": ["Hull"], "sorted": True}},
        {"stops": [{"item": ["Hull"]}]},
        {"ports": '{"a":1}'},
        {"ports": "[1,"},
        {"days": "3.5"},
        {"days": "true"},
        {"days": ""},
        {"metric": "1"},
        {"deck": 3},
        {"note": None},
        {"note": ["a"]},
        {"filter": {"colour": "red"}},
        {"arguments": {"days": 3}, "note": "a"},
        {"name": "clock", "arguments": {"days": 3}},
    ],
)
def test_what_fits_or_has_no_reading_leaves_as_it_came(arguments, size):
    assert is_untouched(calling(cut_into(json.dumps(arguments), size)) + END_CALLS, tools=ROUTE)


@pytest.mark.parametrize("cut", ['{"ports": "[1,', "{'note': 'a'", '{"note": 12', '{"input": {}'])
def test_nothing_cut_is_closed_or_lost(cut):
    assert is_untouched(calling(cut_into(cut, 2)) + finish("length") + DONE, tools=ROUTE)
    heard = repaired(reply(calling([cut]), cut=True), tools=ROUTE)
    assert json.dumps(cut).encode() in heard.body


def test_only_the_value_in_doubt_waits():
    def sent(*fragments):
        deltas = released_after(calling(fragments), tools=ROUTE)
        return "".join(each["tool_calls"][0]["function"]["arguments"] for each in deltas[1:])

    assert sent('{"note": "a', "b") == '{"note": "ab'
    assert sent('{"days": ', "1") == '{"days": 1'
    assert sent('{"days": ', '"1') == '{"days": '
    assert sent('{"days": ', '"1', '", "note": "a') == '{"days": 1, "note": "a'


def test_calls_that_take_turns_keep_their_own_arguments():
    events = call(0, "c1", "route", '{"days": "1') + call(1, "c2", "route", '{"days": "')
    events += call(0, arguments='"}') + call(1, arguments='two"}')
    heard = repaired(ROLE + events + END_CALLS, tools=ROUTE)
    assert heard.calls == [("route", {"days": 1}), ("route", {"days": "two"})]


def test_an_unknown_key_that_may_mean_something_is_no_wrapper():
    body = ROLE + call(0, "a", "tide", '{"exclude": {"port": "Hull"}}') + END_CALLS
    assert is_untouched(body, tools=TOOLS)
