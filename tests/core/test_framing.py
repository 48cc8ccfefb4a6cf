import gzip
import json
import zlib

import pytest

from proxy.core.decode.inflate import Inflater
from proxy.core.model.limits import Limits
from tests.support.events import (
    DONE,
    END,
    NOON,
    ROLE,
    chunk,
    completion,
    cut_into,
    event,
    finish,
    text,
    trailer,
)
from tests.support.offline import content_after, is_untouched, repaired, reply

BODY = ROLE + text("No", "on")
SPELLINGS = {
    "crlf": NOON.replace("\n", "\r\n"),
    "cr": NOON.replace("\n", "\r"),
    "bom": "\ufeff" + NOON,
    "no space": NOON.replace("data: ", "data:"),
    "one newline": NOON.replace("\n\n", "\n"),
    "three newlines": NOON.replace("\n\n", "\n\n\n"),
    "no newlines": NOON.replace("\n\n", ""),
    "glued values": BODY.replace("\n\ndata: ", "") + END,
    "doubled prefix": NOON.replace("data: ", "data: data: "),
    "several data lines": NOON.replace(', "choices"', ',\ndata: "choices"'),
    "json lines": (BODY + finish()).replace("data: ", "").replace("\n\n", "\n"),
    "json array": "["
    + (BODY + finish()).replace("data: ", "").strip().replace("\n\n", ",\n")
    + "]",
    "last event unterminated": BODY + finish().rstrip(),
    "done unterminated": BODY + "data: [DONE]",
    "named message events": NOON.replace("data: ", "event: message\nid: 1\ndata: "),
    "noise": ": hi\n\nretry: 9\n\n"
    + BODY
    + "data:\n\ndata: null\n\ndata: {}\n\ndata: : busy\n\ndata: ping\n\n"
    + END,
    "foreign events": BODY
    + 'event: progress\ndata: {"step": 1}\n\nevent: ping\ndata: 12:00\n\nevent: ping\n\n'
    + END,
    "one json value": completion({"content": "Noon"}),
    "pretty json": "\n " + json.dumps(json.loads(completion({"content": "Noon"})), indent=2),
    "json then done": completion({"content": "Noon"}) + DONE,
    "done twice": NOON + DONE,
}


@pytest.mark.parametrize("size", [1, 7, 10**6])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_framing_gives_the_same_answer(spelling, size):
    heard = repaired(cut_into(SPELLINGS[spelling].encode(), size))
    assert (heard.content, heard.finish, heard.error) == ("Noon", "stop", None)


def test_text_that_looks_like_framing_is_text():
    look_alikes = text("[DONE]", "data: ", "\n\n", "a\u2028b\u0085", '"error"', "}{")
    assert is_untouched(ROLE + look_alikes + END)


def test_an_event_leaves_before_its_blank_line():
    assert content_after(ROLE + text("No").removesuffix("\n")) == "No"


def test_a_comment_is_passed_on_without_the_blank_line_that_crashes_clients():
    assert b": busy\ndata: " in repaired(BODY + ": busy\n\n" + END).body


def test_what_json_cannot_carry_is_replaced():
    choice = {"logprobs": {"content": [{"logprob": float("-inf")}]}}
    logprobs = chunk({"content": "on"}, choice=choice)
    broken = (ROLE + text("No")).encode().replace(b"No", b"No\xff")
    heard = repaired(broken + (logprobs + END).encode())
    assert heard.content == "No\ufffdon"
    assert heard.chunks[2]["choices"][0]["logprobs"]["content"] == [{"logprob": -9999.0}]


@pytest.mark.parametrize(
    "number", [str(2**70), str(-(2**63) - 1), "0.12345678901234567890123", "1e999"]
)
def test_numbers_keep_their_value_in_a_changed_chunk(number):
    assert number.encode() in repaired(text("Noon", vendor="N").replace('"N"', number) + END).body


def test_deep_nesting_survives_a_repair_and_has_a_limit():
    def nested(depth):
        return text("Noon", vendor="N").replace('"N"', "[" * depth + "]" * depth) + END

    assert b"[" * 400 in repaired(nested(400)).body
    for depth in (600, 100_000):
        assert "limits.max_depth" in repaired(nested(depth)).error["message"]


@pytest.mark.parametrize(
    "huge", [text("x" * 9000), "data: {\n" + 'data: "a": 1,\n' * 2000, "x" * 9000]
)
def test_an_event_has_a_size_limit(huge):
    heard = repaired(cut_into(BODY + huge, 500), limits=Limits(max_event_bytes=8000))
    assert heard.content == "Noon" and "limits.max_event_bytes" in heard.error["message"]


@pytest.mark.parametrize(
    "damage", [text("!")[:60] + text("?"), text("!")[:60] + "\n\n", "data: {oops}\n\n"]
)
def test_half_an_event_is_lost_text_and_so_an_error(damage):
    heard = repaired(BODY + damage + END)
    assert heard.content == "Noon" and heard.error and heard.finish is None


@pytest.mark.parametrize(
    "report",
    [
        event({"error": {"message": "no memory", "code": 500}}),
        event({"error": "no memory"}),
        event({"choices": [], "error": {"message": "no memory"}}),
        event({"object": "error", "message": "no memory"}),
        event({"error_type": "oom", "error_message": "no memory"}),
        event({"detail": "no memory"}),
        chunk({}, "error", choice={"error": {"message": "no memory"}}),
        'error: {"code": 400, "message": "no memory"}\n\n',
        'event: error\ndata: {"message": "no memory"}\n\n',
        "event: error\ndata: no memory\n\n",
        "data: error: no memory\n\n",
        '{"error": {"message": "no memory"}}\n',
    ],
)
def test_an_error_keeps_its_message_in_every_shape(report):
    heard = repaired(BODY + report + DONE)
    assert (heard.content, heard.finish, heard.error["message"]) == ("Noon", None, "no memory")


def test_text_beside_an_error_is_kept():
    assert repaired(ROLE + text("Noon", error={"message": "busy"})).content == "Noon"


def test_a_page_under_status_200_is_quoted():
    heard = repaired(reply("<html><body><h1>Please log in</h1></body></html>"))
    assert "Please log in" in heard.error["message"]


@pytest.mark.parametrize(
    ("encoding", "packed"),
    [
        ("gzip", gzip.compress(b"x" * 500_000)),
        ("gzip", gzip.compress(b"x" * 250_000) * 2),
        ("deflate", zlib.compress(b"x" * 500_000)),
        ("deflate", zlib.compress(b"x" * 500_000, wbits=-15)),
    ],
    ids=["gzip", "two members", "zlib", "raw deflate"],
)
def test_a_body_inflates_in_bounded_pieces(encoding, packed):
    inflater = Inflater(encoding)
    pieces = [piece for part in cut_into(packed, 300) for piece in inflater.feed(part)]
    assert b"".join(pieces) == b"x" * 500_000 and max(map(len, pieces)) <= 2**16


def test_text_after_the_end_is_not_quoted_however_the_bytes_are_read():
    assert repaired(DONE + "stray\n").body == repaired([DONE, "stray\n"]).body


def test_usage_that_alone_opens_a_failed_stream_has_the_role():
    heard = repaired(finish() + trailer(1, 2) + "data: stray\n\n")
    assert (heard.usage["total_tokens"], heard.error["code"]) == (3, "unreadable_event")
