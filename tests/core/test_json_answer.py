"""Answers under a JSON `response_format`, with no config."""

import json

import pytest

from tests.core.test_text_rules import HERMES, HULL, heard_in_every_form
from tests.support.events import DONE, END, END_CALLS, ROLE, TOOLS, call, cut_into, finish, text
from tests.support.offline import Script, content_after, is_untouched, repaired, reply

ANSWER = '{"tide": ["high", {"at": "12}"}]}'
FENCED = f"```json\n{ANSWER}\n```"
OBJECT = {"response_format": {"type": "json_object"}}


def asking(**schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


@pytest.mark.parametrize(
    ("said", "reasoning"),
    [
        (FENCED, ""),
        (f"\n```\r\n{ANSWER}\r\n```\n", ""),
        (f"```JSON {ANSWER}", ""),
        (f"<think>Hm {{}}.</think>\n\n{FENCED}", "Hm {}."),
        (f"[THINK]Hm.[/THINK]{ANSWER}", "Hm."),
        (f'Maybe {{"tide": 1}}.\n</think>\n{ANSWER}', 'Maybe {"tide": 1}.'),
        (f"As [1] says [sic]:\n{FENCED}\nAye.", "As [1] says [sic]:\n\nAye."),
        (f"{FENCED}\nAye.", "Aye."),
        (f"[Answer]\n{FENCED}", "[Answer]"),
        (f"{ANSWER}Aye.", "Aye."),
        (f"<think>{ANSWER}</think>", ANSWER),
    ],
)
def test_only_the_json_is_left(said, reasoning):
    for heard in heard_in_every_form({}, said, **OBJECT):
        assert heard == (ANSWER, reasoning, [], "stop")


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize(
    "said",
    [
        ANSWER,
        f"\n{ANSWER}\n",
        json.dumps({"code": FENCED, "thought": "<think>"}),
        f"{ANSWER}\n{ANSWER}",
        f"{ANSWER}, or so",
        f"Either {ANSWER} or {ANSWER}",
        f'Not {{"tide": 1,}} but {ANSWER}',
        f'Here: {{"all": [{ANSWER}',
        "I cannot, and {} would be a lie.",
        'I cannot. The server said {"error": 1}.',
        "[1] says so.",
        '{"tide": "if (x) { print("}") }", "ok": true}',
        '{"tide": {"b": 1}} "c": 2}',
        '```python\n{"a", "b"}\n```',
    ],
)
def test_what_fits_or_has_no_clear_reading_leaves_as_it_came(said, size):
    body = ROLE + text(*cut_into(said, size)) + END
    assert is_untouched(body, **asking(type="object", required=["tide"]))


def test_the_schema_says_which_value_is_the_answer():
    heard = repaired(text('From {"a": 1}: [1, 2]') + END, **asking(type="array"))
    assert heard.content == "[1, 2]"
    assert content_after(text('"No', "on"), **asking(type="string")) == '"Noon'


@pytest.mark.parametrize("opening", ["", "```json\n", "<think>Hm.</think>"])
def test_json_streams_at_once(opening):
    assert content_after(text(opening + '{"a', '": 1'), **OBJECT) == '{"a": 1'


def test_reasoning_that_is_all_json_is_the_answer():
    thought = text(*cut_into(ANSWER, 2), key="reasoning_content")
    assert repaired(ROLE + thought + END, **OBJECT).content == ANSWER
    for events in (
        thought + finish("length") + DONE,
        thought + text(" or so", key="reasoning_content") + END,
        thought + text("{}") + END,
        thought + call(0, "c1", "clock", "{}") + END_CALLS,
    ):
        assert is_untouched(ROLE + events, **OBJECT)
    assert is_untouched(ROLE + thought + END)


def test_prose_is_released_when_it_is_cut_or_a_call_follows():
    said = f"Here: {ANSWER}"
    begun = ROLE + text(*cut_into(said, 4))
    assert repaired(reply(begun, cut=True), **OBJECT).content == said
    assert is_untouched(begun + finish("length") + DONE, **OBJECT)
    assert is_untouched(begun + call(0, "c1", "clock", "{}") + END_CALLS, **OBJECT)


def test_a_call_as_text_is_not_taken_for_the_answer():
    heard = repaired(text(HERMES) + END, tools=TOOLS, **OBJECT)
    assert (heard.content, heard.calls) == ("", [HULL])


@pytest.mark.parametrize(
    "said",
    [
        f"{HERMES}\nI will wait.",
        '<tool_call>{"name": "moon", "arguments": {}}</tool_call>',
        '<function=moon>{"port": "Hull"}</function>',
        '[TOOL_CALLS]moon[ARGS]{"port": "Hull"}',
    ],
)
def test_nor_is_a_call_that_stays_text(said):
    assert is_untouched(ROLE + text(*cut_into(said, 3)) + END, tools=TOOLS, **OBJECT)


@pytest.mark.parametrize(
    "said",
    [
        f"<answer>{ANSWER}</answer>",
        f"<action>Look.</action>\n{ANSWER}",
        f"Use <tool_call>? No.</think>{ANSWER}",
        f"See [functions of tides]: {ANSWER}",
    ],
)
def test_an_answer_outside_the_tags_of_a_call_is_taken(said):
    assert repaired(text(said) + END, **OBJECT).content == ANSWER


def test_the_responses_api_gets_it_too():
    request = {"input": "When?", "text": {"format": {"type": "json_object"}}}
    script = Script(bridged=request).head().feed_while_open([ROLE + text(FENCED) + END])
    last = json.loads(script.body.split(b"data: ")[-2])
    assert last["response"]["output"][0]["content"][0]["text"] == ANSWER


def test_a_citation_is_no_list_of_strings():
    body = ROLE + text("See", " [1].") + END
    assert is_untouched(body, **asking(type="array", items={"type": "string"}))


def test_prose_joins_the_reasoning_under_the_servers_own_key():
    body = ROLE + text("Hm.", key="reasoning") + text(f"Sure: {ANSWER}") + END
    sent = Script(**OBJECT).head().feed_while_open([body]).body
    assert b'"reasoning":"Sure:"' in sent


def test_the_rest_of_a_prefilled_value_keeps_its_bytes():
    messages = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "{"}]
    body = ROLE + text('"name": "Jane", ', '"address": {"city": "Hull"}}') + END
    assert is_untouched(body, messages=messages, **OBJECT)


def test_reasoning_is_not_moved_into_an_answer_that_must_be_json():
    rules = {"reasoning_field": {"name": "content"}}
    heard = repaired(ROLE + text("Here: ", ANSWER) + END, rules=rules, **OBJECT)
    assert (heard.content, heard.reasoning) == (ANSWER, "Here:")
