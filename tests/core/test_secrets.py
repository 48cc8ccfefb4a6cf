import html
import json
import re
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.text.secrets import Secrets


def in_json(text):
    return json.dumps(text)[1:-1]


SPELLINGS = [
    str,
    in_json,
    lambda key: in_json(key).replace("/", r"\/"),
    lambda key: in_json(in_json(key).replace("/", r"\/")),
    lambda key: (
        in_json(key).replace("+", r"\u002B").replace("&", r"\u0026").replace("=", r"\u003d")
    ),
    lambda key: quote(key),
    lambda key: quote(key, safe=""),
    lambda key: in_json(quote(key)).replace("/", r"\/"),
    lambda key: html.escape(key).replace("/", "&#x2F;"),
]
keys = st.text("ab2F-_/+=%&.:'\"", min_size=8, max_size=20)


@given(keys, st.sampled_from(SPELLINGS))
def test_a_key_is_masked_in_every_spelling_and_nothing_else_is(key, spell):
    before, after = r"Wrong\n key %20 &lt; ", r" \u00e9 given"
    spelled = spell(key)
    masked = Secrets([key]).mask(f"{before}{spelled}{after}".encode())
    assert masked.decode() == before + "*" * len(spelled) + after


@pytest.mark.parametrize("text", ["sk-abc/def/gh", "sk-abc def+gh", "sk-abc/def+g", "none"])
def test_what_only_resembles_a_key_stays(text):
    assert Secrets(["sk-abc/def+gh", "none"]).mask(text.encode()) == text.encode()


def test_a_key_that_opens_like_the_rest_of_an_escape_leaves_json_whole():
    masked = Secrets(["nvapi-12345"]).mask(json.dumps("\nvapi-12345, 100%nvapi-12345").encode())
    assert "12345" not in json.loads(masked)


def test_no_pattern_is_made_of_a_key(monkeypatch):
    key = "%.:/+" * 3000
    with monkeypatch.context() as patch:
        patch.delattr(re, "compile")
        masked = Secrets([key]).mask(f"a {key} b".encode())
    assert masked == b"a %b b" % (b"*" * len(key))
