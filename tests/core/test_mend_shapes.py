"""Tools and content parts that strict servers refuse, in words that no mend knows."""

import pytest

from tests.core.test_mends import mended, talk

NO = "The harbour master says no."
TEXT = {"type": "string"}


def offer(parameters, name="tide"):
    function = {"name": name, "description": "Tides.", "parameters": parameters}
    return {"type": "function", "function": function}


def having(port):
    return {"type": "object", "properties": {"port": port}}


def taken(key, wanted, **request):
    """The mends by which a server that takes only `wanted` under this key comes to get it."""
    script = talk(lambda body: body[key] != wanted and NO, **request)
    assert script.report.outcome == "ok", script.asked[-1][key]
    return set(script.report.mends)


@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        ([{"function": offer(having(TEXT))["function"]}], having(TEXT)),
        ([offer(having(TEXT))] * 2, having(TEXT)),
        ([offer({"properties": {"port": TEXT}, "required": None})], having(TEXT)),
        ([offer({"type": "object", "properties": []})], {"type": "object", "properties": {}}),
        ([offer(having(True))], having({})),
        ([offer(having({"type": "array"}))], having({"type": "array", "items": {}})),
    ],
)
def test_a_tool_is_spelled_properly_in_the_first_guess(written, wanted):
    assert taken("tools", [offer(wanted)], tools=written) == {"tool_spelling"}


def test_a_null_that_is_a_value_and_two_different_tools_of_one_name_stay():
    tools = [offer(having(TEXT | {"default": None})), offer(having({"const": None}))]
    assert not mended("Tool names must be unique.", tools=tools)


def test_an_empty_list_of_required_members_is_added_only_on_request():
    body = mended("At path 'required': required must be an array", tools=[offer(having(TEXT))])
    assert body["tools"] == [offer(having(TEXT) | {"required": []})]
