"""Tools and content parts that strict servers refuse, in words that no mend knows."""

import json

import pytest

from proxy.core.mends.base import message_with_call, result_of_call
from tests.core.test_mends import ASK, mended, talk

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
        ([offer(having(TEXT)), dict(reversed(offer(having(TEXT)).items()))], having(TEXT)),
        ([offer({"properties": {"port": TEXT}, "required": None})], having(TEXT)),
        ([offer({"type": "object", "properties": []})], {"type": "object", "properties": {}}),
        ([offer(having(True))], having({})),
        ([offer(having({"type": "array"}))], having({"type": "array", "items": {}})),
        (
            [offer(having({"type": "array", "items": [TEXT, TEXT]}))],
            having({"type": "array", "prefixItems": [TEXT, TEXT], "items": {}}),
        ),
        (
            [offer(having({"type": ["string", "boolean"], "anyOf": [TEXT, {"type": "boolean"}]}))],
            having({"anyOf": [TEXT, {"type": "boolean"}]}),
        ),
        (
            [offer(having(TEXT | {"anyOf": [{"format": "date"}, {"enum": ["now"]}]}))],
            having({"anyOf": [TEXT | {"format": "date"}, TEXT | {"enum": ["now"]}]}),
        ),
    ],
)
def test_a_tool_is_spelled_properly_in_the_first_guess(written, wanted):
    assert taken("tools", [offer(wanted)], tools=written) == {"tool_spelling"}


def test_a_null_that_is_a_value_and_two_different_tools_of_one_name_stay():
    tools = [offer(having(TEXT | {"default": None})), offer(having({"const": None}))]
    assert not mended("Tool names must be unique.", tools=tools)


def test_a_type_that_narrows_its_alternatives_stays_beside_them():
    port = TEXT | {"anyOf": [TEXT, {"type": "null"}]}
    assert not mended("type should be defined in anyOf items", tools=[offer(having(port))])


def test_an_empty_list_of_required_members_is_added_only_on_request():
    body = mended("At path 'required': required must be an array", tools=[offer(having(TEXT))])
    assert body["tools"] == [offer(having(TEXT) | {"required": []})]


NUMBER = {"type": "number"}


@pytest.mark.parametrize(
    ("written", "kind", "note"),
    [
        ({"type": ["null", "string"]}, "string", '(type: ["null","string"])'),
        ({"enum": [0, 1]}, "integer", "(enum: [0,1])"),
        ({"enum": [None, 1]}, "integer", "(enum: [null,1])"),
        ({"type": "integer", "allOf": [{"minimum": 1}]}, "integer", '(allOf: [{"minimum":1}])'),
        ({"description": "Where."}, "string", "Where. (type: any)"),
        ({"anyOf": [{"type": "null"}, NUMBER]}, "number", '(or: [{"type":"null"}])'),
        ({"anyOf": [{"not": {}}, NUMBER]}, "number", '(or: [{"not":{}}])'),
        (
            {"description": "A.", "oneOf": [{"anyOf": [NUMBER | {"description": "B."}]}]},
            "number",
            "A. B.",
        ),
    ],
)
def test_a_value_gets_one_type_and_the_model_is_told_the_rest(written, kind, note):
    wanted = offer(having({"type": kind, "description": note}))
    assert taken("tools", [wanted], tools=[offer(having(written))]) == {"schema_types"}


def test_alternatives_for_the_whole_arguments_leave_an_object():
    either = [{"required": ["port"]}, {"required": ["ship"]}]
    wanted = having(TEXT) | {"description": f"(anyOf: {json.dumps(either).replace(' ', '')})"}
    assert taken("tools", [offer(wanted)], tools=[offer(having(TEXT) | {"anyOf": either})])
    assert taken("tools", [offer(having(TEXT))], tools=[offer({"anyOf": [having(TEXT)]})])


@pytest.mark.parametrize("port", [TEXT | {"enum": ["Hull"]}, {"$ref": "#"}, {"type": "null"}])
def test_a_plain_type_stays(port):
    assert not mended("Unrecognized schema", tools=[offer(having(port))])


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
WHEN = {"type": "text", "text": "When?"}


@pytest.mark.parametrize(
    "parts",
    [
        [WHEN, {"type": "text", "text": "\n"}, IMAGE],
        [WHEN, IMAGE | {"image_url": IMAGE["image_url"]["url"]}],
        [WHEN | {"type": "input_text"}, IMAGE | {"type": "input_image"}],
    ],
)
def test_parts_take_chats_form(parts):
    wanted = [{"role": "user", "content": [WHEN, IMAGE]}]
    written = [{"role": "user", "content": parts}]
    assert taken("messages", wanted, messages=written) == {"part_spelling"}


@pytest.mark.parametrize(
    "thought",
    [
        {"type": "thinking", "thinking": "Check.", "signature": "s"},
        {"type": "thinking", "thinking": [{"type": "text", "text": "Check."}]},
        {"type": "reasoning", "text": "Check."},
    ],
)
def test_a_thought_among_the_parts_becomes_reasoning(thought):
    written = {"role": "assistant", "content": [thought, {"type": "text", "text": "Noon."}]}
    wanted = {"role": "assistant", "content": "Noon.", "reasoning_content": "Check."}
    assert "reasoning_parts" in taken("messages", [ASK, wanted, ASK], messages=[ASK, written, ASK])


def test_a_speakers_name_goes_into_the_text():
    written = {"role": "assistant", "name": "Pilot", "content": "Noon."}
    wanted = {"role": "assistant", "content": "Pilot:\n\nNoon."}
    assert taken("messages", [ASK, wanted, ASK], messages=[ASK, written, ASK]) == {"speaker_names"}


def test_a_name_in_another_script_changes_only_if_the_refusal_is_about_names():
    tools = [offer(having(TEXT), "潮汐"), offer(having(TEXT), "मौसम")]
    refusal = "Invalid 'tools[0].function.name': string does not match pattern."
    first, second = [tool["function"] for tool in mended(refusal, tools=tools)["tools"]]
    assert first["name"].isascii() and first["name"] != second["name"]
    assert first["description"] == "潮汐: Tides."
    assert not mended(NO, tools=tools)


def port_sent(refusal, port, **others):
    schema = {"type": "object", "properties": {"port": port, **others}}
    (tool,) = mended(refusal, tools=[offer(schema)])["tools"]
    return tool["function"]["parameters"]["properties"]["port"]


@pytest.mark.parametrize(
    "port",
    [
        {"anyOf": [TEXT | {"const": "Hull"}, {"enum": ["Leith"]}, {"type": "null"}]},
        {"enum": ["Hull", None, "Leith"]},
    ],
)
def test_every_literal_can_still_be_chosen(port):
    sent = port_sent("Unrecognized schema", port)
    assert (sent["type"], sent["enum"]) == ("string", ["Hull", "Leith"])


def test_a_reference_to_a_branch_does_not_dangle():
    port = {"$ref": "#/properties/home/anyOf/0"}
    assert port_sent("Unrecognized schema", port, home={"anyOf": [TEXT, NUMBER]}) == TEXT


def test_a_branch_keeps_its_required_members():
    port = {"required": ["name"], "anyOf": [{"properties": {}, "required": ["country"]}]}
    assert port_sent("Unrecognized schema", port)["required"] == ["name", "country"]


def test_a_default_shows_the_type():
    assert port_sent("Unrecognized schema", {"default": 10})["type"] == "integer"


def test_a_refused_enum_leaves_the_alternatives():
    either = {"anyOf": [TEXT, NUMBER]}
    assert port_sent("enum[0] (TYPE_STRING), 1", either, days={"enum": [1, 2]}) == either


def test_a_refused_const_is_still_enforced():
    sent = port_sent("Unknown name \"const\" at 'tools[0]'", TEXT | {"const": "Hull"})
    assert sent == TEXT | {"enum": ["Hull"]}


def test_an_images_detail_goes_with_its_address():
    part = {"type": "input_image", "image_url": "data:,", "detail": "low"}
    wanted = {"type": "image_url", "image_url": {"url": "data:,", "detail": "low"}}
    assert taken("messages", [ASK | {"content": [wanted]}], messages=[ASK | {"content": [part]}])


def test_a_thought_of_an_unknown_form_is_not_lost():
    written = {"role": "assistant", "content": [{"type": "thinking", "thinking": ["Check."]}]}
    script = talk(lambda body: NO, messages=[ASK, written, ASK])
    assert all("Check." in json.dumps(body) for body in script.asked)


def test_an_empty_name_goes():
    assert taken("messages", [ASK], messages=[ASK | {"name": ""}]) == {"empty_members"}


def test_arguments_that_are_an_object_become_its_text():
    written = message_with_call(arguments={"port": "Hull"})
    body = mended("invalid tool call arguments", messages=[ASK, written])
    assert body["messages"][1] == message_with_call(arguments='{"port":"Hull"}')


def test_a_long_description_reaches_the_model_in_the_system_message():
    tools = [offer(having(TEXT), name) for name in ("tide", "clock")]
    tools[0]["function"]["description"] = "x" * 1025
    tools[1]["function"]["description"] = "y" * 1024
    script = talk(lambda body: "x" * 1025 in json.dumps(body["tools"]) and NO, tools=tools)
    body = script.asked[-1]
    assert body["messages"][0]["content"] == "About the tool tide:\n" + "x" * 1025
    assert body["tools"][1] == tools[1]


def plain_parameters(parameters):
    body = mended("Unrecognized schema", tools=[offer(parameters)])
    return body["tools"][0]["function"]["parameters"]


BY_PORT = {"properties": {"by": {"const": "port"}, "port": TEXT}, "required": ["by", "port"]}
BY_SHIP = {"properties": {"by": {"const": "ship"}, "ship": NUMBER}, "required": ["by", "ship"]}


def test_each_of_several_objects_can_still_be_written():
    plain = plain_parameters({"type": "object", "oneOf": [BY_PORT, BY_SHIP]})
    assert plain["required"] == ["by"]
    assert plain["properties"].pop("by")["enum"] == ["port", "ship"]
    assert plain["properties"] == {"port": TEXT, "ship": NUMBER}
    assert '"required":["by","ship"]' in plain["description"]


def test_objects_that_must_all_fit_require_all_their_members():
    parts = [{"properties": {name: TEXT}, "required": [name]} for name in ("port", "ship")]
    plain = plain_parameters({"allOf": parts})
    assert plain["properties"] == {"port": TEXT, "ship": TEXT}
    assert plain["required"] == ["port", "ship"]


@pytest.mark.parametrize(
    "words", [NO, "Extra inputs are not permitted, field: 'messages[1].tool_calls[0].approxTokens'"]
)
def test_a_clients_notes_on_a_call_go_and_the_call_and_its_signature_stay(words):
    turn = message_with_call()
    signed = turn["tool_calls"][0] | {"extra_content": {"google": {"thought_signature": "x"}}}
    messages = [ASK, turn | {"tool_calls": [signed | {"approxTokens": 7}]}, result_of_call()]
    script = talk(lambda body: "approxTokens" in json.dumps(body) and words, messages=messages)
    assert script.asked[-1]["messages"][1]["tool_calls"] == [signed]


def test_a_call_in_another_form_keeps_its_members():
    flat = {"id": "a", "name": "tide", "arguments": "{}"}
    messages = [ASK, {"role": "assistant", "tool_calls": [flat]}]
    assert not mended("Unknown field messages[1].tool_calls[0].name", messages=messages)


def test_a_list_of_unsupported_parameters_is_read():
    words = "Validation: Unsupported parameter(s): `tool_stream`, `seed`"
    assert mended(words, tool_stream=True, seed=7) == {"seed": 7}


def test_a_turn_that_is_called_blank_goes_without_a_guess():
    words = "The text field in the ContentBlock object at messages.1.content.0 is blank."
    messages = [ASK, {"role": "assistant", "content": "\n\n"}, ASK]
    assert mended(words, messages=messages) == {"messages": [ASK, ASK]}


@pytest.mark.parametrize(("choice", "is_enforced"), [("auto", False), ("none", True)])
def test_a_format_does_not_keep_the_model_from_tools_in_the_prompt(choice, is_enforced):
    answer_format = {"type": "json_schema", "json_schema": {"schema": having(NUMBER)}}
    members = {"tools": [offer({})], "tool_choice": choice, "response_format": answer_format}
    body = mended("m does not support tools", messages=[ASK], **members)
    assert ("response_format" in body) is is_enforced
    assert "number" in json.dumps(body)
