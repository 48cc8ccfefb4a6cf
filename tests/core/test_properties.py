import itertools
import json
from unittest import mock

import regex
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.rules import RULES
from proxy.core.text import jsonio, pieces
from proxy.core.text.scanner import Markers
from tests.core.damage import damaged, healthy, messages
from tests.core.test_text_rules import ALL_MARKER_RULES, FAULTS, LOOK_ALIKES, REQUEST
from tests.support.events import END, ENVELOPE, ROLE, TOOLS, event, text
from tests.support.offline import is_untouched, repaired

cuts = st.lists(st.integers(0, 10**6), max_size=30)
randoms = st.randoms(use_true_random=True)


def cut_at(whole, positions):
    bounds = sorted({0, len(whole), *(position % (len(whole) + 1) for position in positions)})
    return [whole[start:end] for start, end in itertools.pairwise(bounds)]


@given(messages, randoms)
def test_a_healthy_stream_is_unchanged(message, random):
    assert is_untouched(healthy(message, random), tools=TOOLS, **message.request)


@given(messages, randoms, cuts)
def test_any_combination_of_faults_gives_the_original_message_back(message, random, positions):
    body, rules = damaged(message, random)
    heard = repaired(cut_at(body, positions), rules=rules, tools=TOOLS, **message.request)
    assert heard.message == message.as_heard


@given(messages, randoms, cuts, st.integers(0, 10**6))
def test_any_split_of_the_bytes_gives_the_same_stream(message, random, positions, length):
    body, rules = damaged(message, random)
    body = body[: length % (2 * len(body))]  # half of them are cut short
    settings = {"rules": rules, "tools": TOOLS, **message.request}
    assert repaired(cut_at(body, positions), **settings).body == repaired(body, **settings).body


@given(messages, randoms)
def test_repairing_twice_gives_the_same_message_as_once(message, random):
    once = repaired(damaged(message, random)[0], tools=TOOLS, **message.request)
    assert repaired(once.body, tools=TOOLS, **message.request).message == once.message


@given(
    st.text(st.sampled_from("ab \n\r\u0301潮汐👩‍👧🇳🇴ไ่") | st.characters(codec="utf-8"), min_size=1),
    cuts,
)
def test_pieces_join_to_their_large_delta_and_keep_graphemes_whole(large_delta, positions):
    boundaries = set(itertools.accumulate(map(len, regex.findall(r"\X", large_delta))))
    tokens = cut_at(large_delta.encode(), positions)
    for result in (pieces.by_words(large_delta), pieces.by_tokens(large_delta, tokens)):
        assert "".join(result) == large_delta and all(result)
        assert set(itertools.accumulate(map(len, result))) <= boundaries


markup_parts = {
    part
    for _, said, *_ in FAULTS + LOOK_ALIKES
    for part in [said, *regex.split(r"(<[^<>]*>)", said)]
}
markup = st.sampled_from(sorted(markup_parts))


@given(st.lists(markup, min_size=1, max_size=8).map("".join).filter(bool), cuts)
def test_marker_rules_give_the_same_message_however_the_text_is_cut(said, positions):
    whole = repaired(ROLE + text(said) + END, rules=ALL_MARKER_RULES, **REQUEST)
    parts = repaired(ROLE + text(*cut_at(said, positions)) + END, rules=ALL_MARKER_RULES, **REQUEST)
    assert parts.message == whole.message


junk = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 3)
    | st.floats()
    | st.sampled_from(["", "x", "stop", "{}", "tide", "<think>"]),
    lambda values: (
        st.lists(values, max_size=2)
        | st.dictionaries(
            st.sampled_from(["type", "text", "name", "content", "prompt_tokens"]), values
        )
    ),
    max_leaves=4,
)


def shaped(**members):
    optional = {key: junk | member for key, member in members.items()}
    return st.fixed_dictionaries({}, optional=optional)


entry = shaped(index=junk, id=junk, type=junk, function=shaped(name=junk, arguments=junk))
delta = shaped(
    role=junk,
    content=junk,
    reasoning=junk,
    function_call=junk,
    tool_calls=st.lists(entry, max_size=2),
)
choice = shaped(
    index=junk, delta=delta, message=delta, text=junk, finish_reason=junk, usage=junk, logprobs=junk
)
chunks = shaped(
    choices=st.lists(choice, min_size=1, max_size=2),
    usage=junk,
    message=delta,
    done=junk,
    **dict.fromkeys(ENVELOPE, junk),
)


@given(st.lists(chunks, max_size=5), st.booleans(), st.sampled_from([1, 2]))
def test_ill_typed_chunks_still_give_a_well_formed_stream(values, all_rules, n):
    body = "".join(event(json.loads(json.dumps(value))) for value in values) + END
    heard = repaired(body, rules=dict.fromkeys(RULES, True) if all_rules else {}, n=n, tools=TOOLS)
    assert not heard.error or heard.error["code"] != "internal"


_JSON = st.recursive(
    st.text('\\",[{a', max_size=6),
    lambda inner: (
        st.lists(inner, min_size=1)
        | st.dictionaries(st.text('\\",a', max_size=3), inner, min_size=1)
    ),
    max_leaves=12,
)


@given(_JSON, st.integers(1, 9))
def test_values_are_counted_outside_strings_wherever_the_text_is_cut(value, stride):
    def members(node):
        if isinstance(node, str):
            return 0
        children = node.values() if isinstance(node, dict) else node
        return sum(1 + members(each) for each in children)

    with mock.patch.object(jsonio, "_STRIDE", stride):
        assert jsonio.count_values(jsonio.write(value)) == members(value)


@given(st.lists(st.text("ab", max_size=4)), st.text("ab", max_size=5))
def test_markers_are_looked_up_as_a_search_of_all_would_find_them(words, said):
    markers = Markers(words)
    assert markers.could_grow(said) == any(word != said and word.startswith(said) for word in words)
    longest = max((word for word in words if word and said.startswith(word)), default=None)
    assert markers.longest_at(said, 0) == longest


@given(
    st.integers(0, 800),
    st.sampled_from([2**64, -(2**63) - 1, 2**63 - 1, True, "a\ud83d", "\ud83d\ude00"]),
)
def test_what_orjson_refuses_is_written_all_the_same(depth, value):
    nested = {"\udc00": value}
    for level in range(depth):
        nested = [nested] if level % 2 else {"a": nested}
    expected = jsonio.mend_surrogates(json.dumps(nested, ensure_ascii=False, separators=(",", ":")))
    assert jsonio.write_text(nested) == expected


@given(st.integers(0, 60), st.integers(1, 30))
def test_a_long_number_keeps_its_digits_wherever_the_text_is_cut(spaces, stride):
    with mock.patch.object(jsonio, "_STRIDE", stride):
        assert jsonio.read(b" " * spaces + b"[-9223372036854775809]")[0] == [-9223372036854775809]


@given(
    st.lists(st.sampled_from(["a", '"', "\n", "潮", "😀", "\ud83d", "\ude00"])).map("".join),
    st.integers(1, 5),
)
def test_a_string_that_is_written_in_strides_reads_the_same(text, stride):
    in_one_go = jsonio.write({text: [text]})
    with mock.patch.object(jsonio, "_STRIDE", stride):
        assert jsonio.write({text: [text]}, size=2**30) == in_one_go
