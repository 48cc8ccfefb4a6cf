"""A name that is not offered, and the offered one that it stands for."""

import pytest

from tests.support.events import END_CALLS, ROLE, call, tool
from tests.support.offline import is_untouched, repaired

OFFERED = [tool(name) for name in ("get_weather", "tide", "mcp__sea__chart", "a-b", "a_b")]
NEAR_NAMES = [
    ("getWeather", "get_weather"),
    ("GET-WEATHER", "get_weather"),
    ("functions.GetWeather", "get_weather"),
    ("default_api.tide", "tide"),
    ("Tide", "tide"),
    ("mcp.sea.chart", "mcp__sea__chart"),
]
OTHER_NAMES = ["get_feather", "weather", "tides", "high_tide", "chart", "aB", "x.y.tide", "_"]


def calling(name):
    return ROLE + call(0, "c1", name, "") + call(0, arguments="{}") + END_CALLS


@pytest.mark.parametrize(("written", "offered"), NEAR_NAMES)
def test_a_name_with_one_reading_becomes_that_one(written, offered):
    assert repaired(calling(written), tools=OFFERED).calls == [(offered, {})]


@pytest.mark.parametrize("written", [*OTHER_NAMES, "a-b", "a_b"])
def test_any_other_name_stays(written):
    assert is_untouched(calling(written), tools=OFFERED)


LEAKED = "tide<arg_key>port</arg_key><arg_value>Hull</arg_value>"
TIDE = [tool("tide", port={"type": "string"}, days={"type": "integer"})]


@pytest.mark.parametrize("arguments", ["", "{}"])
def test_arguments_that_leaked_into_the_name_are_not_lost(arguments):
    name = LEAKED + "\n<arg_key>days</arg_key><arg_value>3</arg_value>"
    body = ROLE + call(0, "c1", name, arguments) + call(1, "c2", LEAKED, arguments) + END_CALLS
    both = [("tide", {"port": "Hull", "days": 3}), ("tide", {"port": "Hull"})]
    assert repaired(body, tools=TIDE).calls == both


def test_a_calls_own_arguments_come_before_those_in_its_name():
    body = ROLE + call(0, "c1", LEAKED, '{"port":"Leith"}') + END_CALLS
    assert repaired(body, tools=TIDE).calls == [("tide", {"port": "Leith"})]


@pytest.mark.parametrize("name", [LEAKED[:-14], LEAKED + "x", LEAKED.replace("<arg_key>", "<")])
def test_a_name_stays_if_the_arguments_in_it_cannot_be_read(name):
    assert is_untouched(calling(name), tools=TIDE)
