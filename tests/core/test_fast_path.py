import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.rules.pipeline import Pipeline
from proxy.core.session.observer import Observer
from tests.core.damage import damaged, healthy, messages
from tests.core.test_properties import cut_at, cuts, randoms
from tests.core.test_text_rules import ALL_MARKER_RULES, REQUEST
from tests.support.events import END, END_CALLS, ROLE, TOOLS, call, chunk, text, usage
from tests.support.offline import Script, policy_of


class EveryChunk(Observer):
    needs_chunks = True


def assert_changes_nothing(reads, rules, **request):
    def run(observers):
        script = Script(policy_of(rules=rules), observers=observers, **request)
        return script.head().feed_while_open(reads)

    fast = run([])
    full = run([EveryChunk()])
    assert (fast.body, repr(fast.report)) == (full.body, repr(full.report))


def events_of(body):
    return re.findall(rb"(?s).+?(?:\n\r?\n|\Z)", body)


@given(messages, randoms, st.booleans(), st.none() | cuts)
def test_it_changes_nothing_in_any_stream(message, random, is_healthy, positions):
    body, rules = (healthy(message, random), {}) if is_healthy else damaged(message, random)
    reads = events_of(body) if positions is None else cut_at(body, positions)
    assert_changes_nothing(reads, rules, tools=TOOLS, **message.request)


SHAPES = {
    "plain": lambda token, n: text(token),
    "ollama": lambda token, n: chunk({"role": "assistant", "content": token}),
    "openai": lambda token, n: text(token, obfuscation="x" * (n % 5)),
    "a clock": lambda token, n: text(token, created=1775500000 + n // 3),
    "localai": lambda token, n: text(token, usage=usage(0, 0)),
    "reasoning": lambda token, n: text(token, key="reasoning_content"),
    "two keys": lambda token, n: chunk(
        {"content": "", "reasoning": token, "reasoning_details": [{"text": token}]}
    ),
    "parts": lambda token, n: chunk(
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": token}]}]}
    ),
    "crlf": lambda token, n: text(token).replace("\n", "\r\n"),
    "go": lambda token, n: chunk({"role": "assistant", "content": token}).replace("&", r"\u0026"),
    "no envelope": lambda token, n: (
        f"data: {json.dumps({'choices': [{'delta': {'content': token}}], 'created': n})}\n\n"
    ),
    "arguments": lambda token, n: call(0, arguments=token),
    "arguments with a header": lambda token, n: call(0, "c1", "tide", token),
}
OPEN_CALL = call(0, "c1", "tide", '{"port":"')
RULE_SETS = [
    {},
    ALL_MARKER_RULES,
    {"final_replay": True, "cumulative_content": True, "reasoning_field": True},
]
RULE_SETS += [{"reasoning_field": {"name": "content"}}]
TOKENS = [
    "a",
    " tide",
    "&",
    "%b",
    "潮",
    "\\n",
    "assistant",
    '"',
    "\\",
    '"}',
    "\n",
    "`",
    "<",
    "<think>",
    "</think>",
]
TOKENS += [
    "<s>",
    "</s>",
    "<tool_call>",
    "Guest:",
    "[",
    "]",
    "<t",
    "<b",
    "",
    " one two three four five six seven eight nine ten",
]
runs = st.tuples(
    st.sampled_from(sorted(SHAPES)), st.lists(st.sampled_from(TOKENS[:6] * 6 + TOKENS), max_size=12)
)


@given(
    st.lists(runs, max_size=4),
    st.sampled_from(RULE_SETS),
    st.sampled_from(["", "<think>"]),
    st.booleans(),
)
def test_it_changes_nothing_in_runs_of_like_events(runs, rules, opening, in_one_read):
    events = [ROLE, text(opening)]
    for shape, tokens in runs:
        events += [OPEN_CALL] * ("arguments" in shape)
        events += [SHAPES[shape](token, n) for n, token in enumerate(tokens)]
    events.append("data: [DONE]\n\n")
    assert_changes_nothing(["".join(events)] if in_one_read else events, rules, **REQUEST)


@pytest.mark.parametrize("rules", RULE_SETS, ids=["default", "markers", "others", "think block"])
@pytest.mark.parametrize("per_read", [1, 7])
@pytest.mark.parametrize("shape", SHAPES)
def test_nearly_every_token_takes_it(monkeypatch, shape, per_read, rules):
    fed, feed = [], Pipeline.feed

    def counting_feed(self, chunk):
        fed.append(chunk)
        feed(self, chunk)

    monkeypatch.setattr(Pipeline, "feed", counting_feed)
    events = [SHAPES[shape](f" t{n}é", n) for n in range(1, 200)]
    reads = ["".join(events[start : start + per_read]) for start in range(0, len(events), per_read)]
    if "arguments" in shape:
        opening = ROLE + OPEN_CALL
        ending = call(0, arguments='"}') + END_CALLS
    else:
        opening = ROLE
        ending = END
    script = Script(policy_of(rules=rules), **REQUEST).head().feed(opening, *reads, ending)
    assert len(fed) < 12 and script.report.outcome == "ok" and script.body.count(b" t199") >= 1


@pytest.mark.parametrize(
    "other", ['""', "7", r'"\ud83c"', '"a", "role": "assistant"', '"\x01"', r'"\x"', "null"]
)
def test_it_takes_only_a_valid_string(other):
    events = [ROLE, text("a"), text("b"), text("X").replace('"X"', other), text("c"), END]
    assert_changes_nothing(events, {})


@pytest.mark.parametrize(
    "spelled", [b"a\tb", b"a\xffb", b"\xed\xa0\xbd"], ids=["a raw tab", "not UTF-8", "a surrogate"]
)
def test_text_that_is_not_valid_json_leaves_the_fast_path(spelled):
    session = Script().head().feed(ROLE, *map(text, "abcdefgh")).session
    event = text("@").encode()
    assert session.skip_rules(event, 0).output == event
    assert session.skip_rules(event.replace(b"@", spelled), 0).output == b""
