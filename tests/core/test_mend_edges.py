"""The less common paths of the mender and of single mends."""

import json
import re

import pytest

from proxy.core.mends import MENDS
from proxy.core.mends.base import Mend
from proxy.core.mends.refusal import Refusal
from proxy.core.model.failure import Failure
from proxy.core.session.memory import Memory
from tests.core.test_mends import ASK, DEVELOPER, NO_ROLE, mended, roles, talk
from tests.support.events import tool
from tests.support.offline import policy_of

LATE_SYSTEM = {"role": "system", "content": "Use metres."}
UNKNOWN_FIELD = 'Unknown name "seed"'  # no mend drops a seed
KNOWN_PHRASE = "Invalid tool_choice type"  # its mend changes nothing in a request without tools


def memory_of(*names):
    memory = Memory()
    memory.note_mends("u0", "m", 3600, dict.fromkeys(names, ()))
    return memory


def remembered(memory):
    return set(memory.recall("u0", "m", 0).mends)


def refusing(*refusals):
    """A server that gives these refusals in turn, and then answers."""
    remaining = iter(refusals)
    return lambda body: next(remaining, None)


def roles_asked(script):
    return [roles(body) for body in script.asked]


@pytest.mark.parametrize("status", [200, 400, 422, 500])
@pytest.mark.parametrize("refusal", ["No.", UNKNOWN_FIELD, KNOWN_PHRASE])
def test_a_mend_that_ran_ahead_is_forgotten_if_the_request_is_taken_without_it(status, refusal):
    memory = memory_of("developer_role", "call_ids")
    script = talk(refusing(refusal), memory=memory, status=status, messages=DEVELOPER)
    assert roles_asked(script) == [["system", "user"], ["developer", "user"]]
    assert script.report.outcome == "ok"
    assert remembered(memory) == {"call_ids"}


def test_a_request_that_is_refused_in_every_form_leaves_the_memory_alone():
    memory = memory_of("developer_role")
    script = talk(lambda body: f"No {roles(body)[0]}.", memory=memory, messages=DEVELOPER)
    assert script.report.ending.message == "No system."
    assert remembered(memory) == {"developer_role"}


@pytest.mark.parametrize(("status", "refusal"), [(429, "Slow down"), (400, "Prompt is too long")])
def test_a_failure_of_another_kind_leaves_the_memory_alone(status, refusal):
    memory = memory_of("developer_role")
    talk(refusing(refusal), memory=memory, status=status, messages=DEVELOPER)
    assert remembered(memory) == {"developer_role"}


def test_a_remembered_mend_that_changed_nothing_is_not_doubted():
    memory = memory_of("developer_role")
    talk(refusing(UNKNOWN_FIELD), memory=memory, messages=[ASK])
    assert remembered(memory) == {"developer_role"}


def test_asking_without_the_memory_keeps_the_mends_that_the_config_sets():
    policy = policy_of(mends={"empty_tools": True})
    memory = memory_of("developer_role")
    script = talk(refusing(UNKNOWN_FIELD), policy, memory, messages=DEVELOPER, tools=[])
    assert script.report.mends == {"empty_tools": "config"}


def test_a_mend_that_is_needed_after_all_stays_and_no_request_is_sent_twice():
    def server(body):
        if "developer" in roles(body):
            return NO_ROLE
        return "system" in roles(body)[1:] and "No."

    memory = memory_of("developer_role")
    script = talk(server, memory=memory, messages=[*DEVELOPER, LATE_SYSTEM])
    assert roles_asked(script)[:3] == [
        ["system", "user", "system"],
        ["developer", "user", "system"],
        ["system", "user"],
    ]
    assert script.report.outcome == "ok"
    assert remembered(memory) == {"developer_role"}


def test_a_mend_that_is_set_keeps_its_own_fields_when_a_refusal_names_another():
    policy = policy_of(mends={"unknown_fields": True})
    script = talk(refusing('Unknown name "n"'), policy, user="u", n=1)
    assert script.asked[-1].keys() == {"model", "stream", "messages"}


TIDE = tool("tide")
CLOCK = tool("clock")
NAMES_TIDE = {"type": "function", "function": {"name": "tide"}}


def with_tool_choice(choice, tools=(TIDE, CLOCK)):
    return mended("Invalid tool_choice type: 'object'.", tools=list(tools), tool_choice=choice)


def test_a_named_tool_is_required_and_the_only_one_offered():
    body = with_tool_choice(NAMES_TIDE, tools=[CLOCK, None, {"function": {"name": []}}, TIDE])
    assert body == {"tools": [TIDE], "tool_choice": "required"}


@pytest.mark.parametrize("is_nested", [True, False])
@pytest.mark.parametrize(
    ("mode", "sent"), [("auto", "auto"), ("required", "required"), (None, "required")]
)
def test_allowed_tools_keep_their_mode(is_nested, mode, sent):
    allowed = {"mode": mode, "tools": [NAMES_TIDE]}
    if is_nested:
        allowed = {"allowed_tools": allowed}
    body = with_tool_choice({"type": "allowed_tools", **allowed})
    assert body == {"tools": [TIDE], "tool_choice": sent}


@pytest.mark.parametrize("choice", ["auto", "none", "required", None, {}])
def test_a_tool_choice_that_names_no_tool_stays(choice):
    assert not with_tool_choice(choice)


def test_a_choice_of_a_tool_that_is_not_offered_stays():
    assert not with_tool_choice(NAMES_TIDE, tools=[CLOCK])


PASS_BACK = "The `reasoning_content` in the thinking mode must be passed back to the API."
IS_MISSING = "thinking is enabled but reasoning_content is missing in assistant tool call message"
ANSWER = {"role": "assistant", "content": "Noon."}
CALLER = {"role": "assistant", "tool_calls": [{"function": {"name": "tide", "arguments": "{}"}}]}


def reasoning_sent(refusal, *messages):
    body = mended(refusal, messages=list(messages))
    return [message.get("reasoning_content") for message in body["messages"]]


@pytest.mark.parametrize(
    "refusal", [PASS_BACK, "This model requires reasoning_content", "Missing `reasoning_content`"]
)
def test_every_turn_of_the_assistant_gets_empty_reasoning(refusal):
    assert reasoning_sent(refusal, ASK, ANSWER, CALLER) == [None, "", ""]


def test_where_empty_reasoning_is_missing_only_a_turn_with_calls_gets_a_space():
    empty = CALLER | {"reasoning_content": ""}
    assert reasoning_sent(IS_MISSING, ASK, ANSWER, CALLER, empty) == [None, None, " ", " "]


@pytest.mark.parametrize(("refusal", "filler"), [(PASS_BACK, ""), (IS_MISSING, " ")])
def test_the_reasoning_that_a_turn_has_is_kept_or_copied(refusal, filler):
    has_both = CALLER | {"reasoning_content": "Kept.", "reasoning": "Other."}
    has_other_name = CALLER | {"reasoning": "Copied."}
    has_no_text = CALLER | {"reasoning": {"effort": "low"}}
    sent = reasoning_sent(refusal, has_both, has_other_name, has_no_text)
    assert sent == ["Kept.", "Copied.", filler]


def test_no_reasoning_is_added_for_another_refusal():
    assert not mended("No.", messages=[CALLER])


NO_LISTS = "Message content as a list is only supported for user messages."


def text_parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


@pytest.mark.parametrize("role", ["system", "assistant", "tool"])
@pytest.mark.parametrize(("texts", "sent"), [([], ""), (["a"], "a"), (["a", "b"], "a\nb")])
def test_text_parts_become_lines(role, texts, sent):
    body = mended(NO_LISTS, messages=[{"role": role, "content": text_parts(*texts)}])
    assert body["messages"] == [{"role": role, "content": sent}]


def test_the_users_parts_stay():
    assert not mended(NO_LISTS, messages=[{"role": "user", "content": text_parts("a")}])


@pytest.mark.parametrize(
    "content",
    [
        None,
        "Noon.",
        ["Noon."],
        [{"type": "text", "text": 12}],
        [{"type": "text", "text": "Noon.", "cache_control": {"type": "ephemeral"}}],
        [*text_parts("Noon."), {"type": "image_url", "image_url": {"url": "chart.png"}}],
    ],
)
def test_content_that_is_not_just_text_parts_stays(content):
    assert not mended(NO_LISTS, messages=[{"role": "assistant", "content": content}])


@pytest.mark.parametrize(
    ("texts", "keeps_meaning"), [([], True), (["a"], True), (["a", "b"], False)]
)
def test_only_joining_several_parts_changes_the_meaning(texts, keeps_meaning):
    messages = [
        {"role": "user", "content": text_parts("These", "stay.")},
        {"role": "assistant", "content": text_parts("One.")},
        {"role": "assistant", "content": text_parts(*texts)},
    ]
    loss = MENDS["content_parts"].loss_for({"messages": messages}, ())
    assert loss.may_run_ahead is keeps_meaning


def refusal_of(message):
    return Refusal(Failure(message, None))


def recognises(message, **attributes):
    mend = type("NewMend", (Mend,), attributes)()
    return mend.read(refusal_of(message), {}) is not None


PASTED = """Invalid 'messages[...].Role' (did you mean "user"?)"""
ERROR = """400: Invalid 'messages[12].Role' (did you mean "user"?). See the manual."""


@pytest.mark.parametrize(
    "message",
    [
        ERROR,
        ERROR.upper(),
        ERROR.replace("'", "`"),
        ERROR.replace("'", r"\u0027"),
        ERROR.replace(" ", "\n\t "),
        json.dumps({"raw": json.dumps(ERROR.replace(" ", "\n"))}),
    ],
)
def test_a_pasted_phrase_works_however_the_error_is_wrapped(message):
    assert recognises(message, phrases=("Something else", PASTED))


@pytest.mark.parametrize("phrase", [json.dumps(ERROR), ERROR.replace(" ", "\n  "), f" {ERROR}\n"])
def test_a_phrase_may_be_pasted_from_a_log(phrase):
    assert recognises(ERROR, phrases=(phrase,))


@pytest.mark.parametrize("sign", "[].()?")
def test_the_signs_in_a_phrase_stand_for_themselves(sign):
    assert not recognises(ERROR.replace(sign, "x"), phrases=(PASTED,))
    assert not recognises(ERROR.replace(sign, ""), phrases=(PASTED,))


@pytest.mark.parametrize(
    ("gap", "is_found"), [(" ", True), (" a.\nb ", True), ("x" * 60, True), ("x" * 61, False)]
)
def test_a_gap_is_any_short_text(gap, is_found):
    assert recognises(f"Tool{gap}is unknown", phrases=("Tool ... is unknown",)) is is_found


def test_a_phrase_with_dots_of_its_own_works():
    message = "roles must be user/assistant/..."
    assert recognises(message, phrases=(message,))


@pytest.mark.parametrize("phrase", ["", "...", "' '"])
def test_a_phrase_without_text_is_an_error(phrase):
    with pytest.raises(ValueError, match="every refusal"):
        recognises(ERROR, phrases=(phrase,))


def test_a_mend_without_phrases_recognises_nothing():
    assert not recognises(ERROR)


def test_the_case_of_a_regex_does_not_matter():
    assert recognises(ERROR, phrase_regex=r"INVALID Messages\[\d+\]")


@pytest.mark.parametrize("mend", MENDS.values(), ids=MENDS)
def test_each_phrase_finds_itself(mend):
    assert isinstance(mend.phrases, tuple)  # and not a string, for want of a comma
    for phrase in mend.phrases:
        assert mend.recognises(refusal_of(phrase))


@pytest.mark.parametrize("mend", MENDS.values(), ids=MENDS)
def test_no_regex_has_a_quotation_mark(mend):
    assert not re.search("[\"'`]", mend.phrase_regex)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("developer_role", "Invalid key. See the developer guide."),
        ("history_arguments", "Too many arguments. The body must be valid JSON."),
        ("tool_names", "The text is over the maximum length of 640."),
    ],
)
def test_a_similar_error_about_something_else_is_not_recognised(name, message):
    assert not MENDS[name].recognises(refusal_of(message))


def test_a_line_break_ends_a_list_of_fields():
    message = "Unrecognized request argument supplied: store\nSee the manual"
    assert refusal_of(message).fields == {"store"}


@pytest.mark.slow
@pytest.mark.parametrize("piece", ["role", "invalid ", "arguments must be a ", "1", " ", "{"])
def test_a_long_refusal_of_near_matches_leads_to_no_mend(piece):
    assert not mended(piece * 250_000, messages=DEVELOPER)


def test_two_tools_whose_names_differ_only_in_a_sign_stay_apart():
    body = {"tools": [tool("a.b"), tool("a_b"), tool("a/b")]}
    sent = MENDS["tool_names"].apply(body, MENDS["tool_names"].guessed_details)
    names = [each["function"]["name"] for each in sent["tools"]]
    assert len(set(names)) == 3 and names[1] == "a_b"


def test_a_late_result_moves_to_its_call_and_one_without_a_call_becomes_text():
    call = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": "{}"}}
    asks = {"role": "assistant", "tool_calls": [call]}
    late = {"role": "tool", "tool_call_id": "c1", "content": "Noon"}
    orphan = {"role": "tool", "tool_call_id": "c0", "content": "Fog"}
    sent = MENDS["stray_results"].apply({"messages": [orphan, asks, ASK, late]}, ())
    assert sent["messages"] == [{"role": "user", "content": "Tool result:\nFog"}, asks, late, ASK]


NO_REFERENCES = 'Invalid JSON payload received. Unknown name "$ref"'
PORT = {"type": "string", "description": "A harbour."}


def with_schema(schema):
    return [{"type": "function", "function": {"name": "tide", "parameters": schema}}]


def schema_sent(schema):
    body = MENDS["schema_references"].apply({"tools": with_schema(schema)}, ())
    return body["tools"][0]["function"]["parameters"]


@pytest.mark.parametrize("refusal", [NO_REFERENCES, "This tool is not to our taste."])
def test_a_server_that_takes_no_references_gets_them_written_out(refusal):
    legs = {"type": "array", "items": {"$ref": "#/$defs/Leg"}}
    leg = {"properties": {"to": {"$ref": "#/$defs/Port", "description": "Where to."}}}
    schema = {"type": "object", "properties": {"legs": legs}, "$defs": {"Leg": leg, "Port": PORT}}
    script = talk(lambda body: "$" in json.dumps(body) and refusal, tools=with_schema(schema))

    port = {"type": "string", "description": "Where to. A harbour."}
    written_legs = {"type": "array", "items": {"properties": {"to": port}}}
    written = {"type": "object", "properties": {"legs": written_legs}}
    sent = [body["tools"][0]["function"]["parameters"] for body in script.asked]
    assert sent == [schema, written]


def test_the_schema_of_the_answer_is_written_out_too():
    schema = {"items": {"$ref": "#/$defs/Port"}, "$defs": {"Port": PORT}}
    answer = {"type": "json_schema", "json_schema": {"name": "ports", "schema": schema}}
    body = mended(NO_REFERENCES, response_format=answer)
    assert body["response_format"]["json_schema"] == {"name": "ports", "schema": {"items": PORT}}


def doubling(steps):
    definitions = {"0": PORT}
    for step in range(steps):
        definitions[str(step + 1)] = {"anyOf": [{"$ref": f"#/$defs/{step}"}] * 2}
    return {"$ref": f"#/$defs/{steps}", "$defs": definitions}


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"next": {"$ref": "#"}}},
        {
            "$ref": "#/$defs/Leg",
            "$defs": {"Leg": {"properties": {"next": {"$ref": "#/$defs/Leg"}}}},
        },
        {"$ref": "#/$defs/Ring", "$defs": {"Ring": {"$ref": "#/$defs/Ring"}}},
        {"items": {"$ref": "other.json#/$defs/Port"}, "$defs": {"Port": PORT}},
        {"items": {"$ref": "#/$defs/Absent"}},
        {"items": {"$ref": "#/$defs/Port", "type": "number"}, "$defs": {"Port": PORT}},
        {"not": {"$ref": "#/$defs/Port"}, "$defs": {"Port": PORT}},
        {"properties": {"$ref": PORT}},
        doubling(12),
    ],
)
def test_a_schema_that_cannot_be_written_out_stays(schema):
    assert schema_sent(schema) == schema


def test_a_refusal_of_references_alone_leaves_the_other_keywords():
    ship = {"properties": {"kind": {"const": "ship"}}}
    discriminator = {"propertyName": "kind", "mapping": {"ship": "#/$defs/Ship"}}
    either = {"oneOf": [{"$ref": "#/$defs/Ship"}], "discriminator": discriminator}
    refusal = f"{NO_REFERENCES} at 'tools[0].function_declarations[0].parameters'"
    body = mended(refusal, tools=with_schema(either | {"$defs": {"Ship": ship}}))
    written = {"oneOf": [ship], "discriminator": {"propertyName": "kind"}}
    assert body["tools"] == with_schema(written)


@pytest.mark.parametrize(("length", "is_written_out"), [(8, True), (9, False)])
def test_a_chain_of_references_is_followed_only_so_far(length, is_written_out):
    definitions = {str(step): {"$ref": f"#/$defs/{step - 1}"} for step in range(1, length)}
    schema = {"$ref": f"#/$defs/{length - 1}", "$defs": definitions | {"0": PORT}}
    assert schema_sent(schema) == (PORT if is_written_out else schema)
