import itertools
import tomllib

import pytest

from proxy.config.layers import rules_from_flags
from proxy.config.loading import build
from proxy.core.rules.selection import rules_to_config
from tests.core.test_learning import Model
from tests.core.test_text_rules import HERMES, LOOK_ALIKES
from tests.support.events import (
    DONE,
    END,
    END_CALLS,
    ROLE,
    TOOLS,
    call,
    chunk,
    finish,
    text,
    tool,
    usage,
)
from tests.support.offline import Script, policy_of

REQUEST = {
    "tools": [*TOOLS, tool("route", ports="array")],
    "stop": ["\nGuest:"],
    "model": 'r1."8b"',
}
INSIDE = {"think_tags": {"starts_inside": True}}
CASES = {
    "--rule think_tags": text("<think>", *"Hm, so", "</think>", *"Noon") + END,
    "--rule think_tags.starts_inside=true": text(*["Hm so"] * 200, "\n</think>", *"Noon") + END,
    "--rule special_tokens": text(*["word "] * 30_000, "</s>") + END,
    "--rule stop_strings": text(*"Noon\nGuest: and") + END,
    "--rule text_tool_calls": text(HERMES, *" Done.") + END,
    "--rule cumulative_content": text("High", "High tide", "High tide is", "High tide is at") + END,
    "--rule final_replay": text("High", " tide", " is at", " noon.")
    + chunk({"content": "High tide is at noon."}, "stop")
    + DONE,
    "--rule assume_finished": text(*"Noon"),
    "--rule reasoning_field.name=content": text(*"Noon", key="reasoning") + END,
}


def hints(events, policy=None):
    script = Script(policy or policy_of(), **REQUEST)
    return script.head().feed_while_open([ROLE + events]).report.hints


@pytest.mark.parametrize("flag", CASES)
def test_a_hint_names_a_flag_and_a_config_line_that_cure_it(flag):
    (hint,) = hints(CASES[flag])
    config = build(tomllib.loads(f'[upstreams.a]\nurl = "a"\n{hint.config_lines[0]}'))
    policy = config.first.for_model(REQUEST["model"]).policy
    assert hint.flag == flag
    assert rules_to_config(policy.rules) == rules_from_flags([flag.removeprefix("--rule ")])
    assert hints(CASES[flag], policy) == ()


@pytest.mark.parametrize(
    "said",
    [
        *(
            said
            for _, said in LOOK_ALIKES
            if not said.startswith("<think>") and "launch" not in said
        ),
        "ha " * 50,
        "=" * 80,
        "It ends in `</think>`.",
        "So:\n```\n</think>\n```",
        "The </think> tag.",
    ],
)
def test_a_healthy_answer_gets_none(said):
    assert hints(text(*said) + END) == ()


def test_a_rule_that_the_user_has_turned_off_gets_none():
    for policy in (policy_of(rules={"think_tags": False}), policy_of("off", rules={"role": True})):
        assert hints(CASES["--rule think_tags"], policy) == ()


@pytest.mark.parametrize("said", ["Hm. </think> Noon.", 'I say "noon"</think>Noon.'])
@pytest.mark.parametrize("rules", [{}, {"think_tags": True}])
def test_an_unopened_block(said, rules):
    (hint,) = hints(text(*said) + END, policy_of(rules=rules))
    assert hint.setting.options == {"starts_inside": True}


@pytest.mark.parametrize(
    "deltas", [["你好", "，我是", "一个", "助手"], ["\n", "High", " tide", " is"]]
)
def test_a_snowball_in_any_script(deltas):
    found = hints(text(*itertools.accumulate(deltas)) + END)
    assert [hint.name for hint in found] == ["cumulative_content"]


def test_blank_answers():
    (unclosed,) = hints(text(*"Noon") + END, policy_of(rules=INSIDE))
    (cut,) = hints(text(*"Hm", key="reasoning") + finish("length") + DONE)
    body = text(" ") + finish(usage=usage(3, 40)) + DONE
    (lost,) = hints(body, policy_of(rules={"empty_stream": False}))
    assert (unclosed.flag, {cut.name, lost.name}) == ("--rule think_tags=false", {"blank_answer"})
    assert "max_tokens" in cut.symptom and hints(call(0, "c1", "clock", "{}") + END_CALLS) == ()


def test_the_log_says_it_once_for_each_model():
    model = Model()
    for name in ("a", "a", "b"):
        model.says("<think>|Hm|</think>|Noon", model=name)
    for name, each in zip("ab", model.advice, strict=True):
        assert f'per_model."{name}".rules.think_tags = true' in each


@pytest.mark.parametrize("around", ["So: <tool_call>%s</tool_call>", "%s", "```json\n%s\n```"])
def test_a_call_of_a_tool_that_was_not_offered(around):
    (hint,) = hints(text(around % '{"name": "launch", "arguments": {}}') + END)
    assert hint.name == "unknown_tool"
    assert "'launch'" in str(hint)


def test_reasoning_in_place_of_json_gets_no_setting_that_would_not_cure_it():
    script = Script(response_format={"type": "json_object"}).head()
    (hint,) = script.feed_while_open([ROLE + text("Hm", key="reasoning") + END]).report.hints
    assert (hint.name, hint.flag) == ("blank_answer", "")
