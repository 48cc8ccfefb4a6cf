"""The fixes that people write into their config."""

import tomllib

import pytest

from proxy.config.checking import ConfigError
from proxy.config.loading import build
from proxy.core.rules.selection import rules_to_config
from tests.core.test_text_rules import heard_in_every_form
from tests.support.events import END, ROLE, chunk, text
from tests.support.offline import content_after, is_untouched, outcome, repaired


def rules_of(line):
    config = build(tomllib.loads(f'[upstreams.a]\nurl = "a"\nper_model."m*".rules.{line}'))
    return rules_to_config(config.first.for_model("m").policy.rules)


TAGS = 'think_tags.extra_tags = { "<thought>" = "</thought>" }'
TOKENS = 'special_tokens.extra_tokens = ["[DONE]"]'
KEYS = 'extra_reasoning.keys = ["thought"]'
TEXTS = 'replace_text.texts = { "<pad>" = "", "a.b" = "a.b.b", "a.bc" = "C" }'


@pytest.mark.parametrize(
    ("line", "said", "content", "reasoning"),
    [
        (TAGS, "<thought>Hm.</thought>Noon.", "Noon.", "Hm."),
        (TAGS, "<think>Hm.</think>Noon.", "Noon.", "Hm."),
        (TOKENS, "Noon.[DONE]<|im_end|>", "Noon.", ""),
        (TEXTS, "<pad>No<pad><pad>on a.b a.bc<pa", "Noon a.b.b C<pa", ""),
    ],
)
def test_a_fix_works_wherever_the_text_is_cut(line, said, content, reasoning):
    for heard in heard_in_every_form(rules_of(line), said):
        assert heard == (content, reasoning, [], "stop")


@pytest.mark.parametrize("line", [TAGS, TOKENS, KEYS, TEXTS])
def test_a_look_alike_keeps_its_bytes(line):
    body = ROLE + text(*"A <thought>, [DONE] or <pads> in axb.") + END
    assert is_untouched(body, rules=rules_of(line))


def test_only_the_start_of_a_text_waits():
    assert content_after(text("No", "on", "<p"), rules=rules_of(TEXTS)) == "Noon"


def test_reasoning_under_a_key_of_the_servers_own():
    body = ROLE + text(*"Let me see.", key="thought") + text("Noon.") + END
    heard = repaired(body, rules=rules_of(KEYS))
    assert (heard.reasoning, heard.content) == ("Let me see.", "Noon.")


def test_reasoning_in_parts_is_not_overwritten():
    parts = [{"type": "text", "text": "Hm."}]
    body = ROLE + chunk({"reasoning_content": parts, "thought": "So."}) + text("Noon.") + END
    sent = outcome(body, rules=rules_of(KEYS)).stream_bytes
    assert b"Hm." in sent
    assert b"So." in sent


def test_the_other_rules_repair_such_reasoning_too():
    body = ROLE + text(*'{"tide": <pad>1}', key="thought") + END
    rules = rules_of(KEYS) | rules_of(TEXTS)
    heard = repaired(body, rules=rules, response_format={"type": "json_object"})
    assert heard.content == '{"tide": 1}'


def test_the_answers_own_key_is_refused_by_name():
    with pytest.raises(ConfigError, match=r"rules\.extra_reasoning: keys cannot have 'content'"):
        rules_of('extra_reasoning.keys = ["content"]')


def test_an_empty_text_is_refused_by_name():
    with pytest.raises(ConfigError, match=r"replace_text\.texts"):
        rules_of('replace_text.texts = { "" = "a" }')


def test_only_a_token_that_is_no_html_goes_with_no_config():
    assert repaired(text("Noon.", "<|im_", "end|>") + END).content == "Noon."
    assert is_untouched(ROLE + text("Noon.", "</s>") + END)


def test_gemmas_end_of_turn_goes_only_at_the_end():
    assert repaired(text("Noon.", *"<turn|>") + END).content == "Noon."
    assert is_untouched(ROLE + text("It writes ", *"<turn|>", " there.") + END)
