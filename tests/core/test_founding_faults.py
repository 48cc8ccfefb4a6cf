import json

import pytest

from proxy.core.decode import errors
from proxy.core.text import pieces
from proxy.recording.exchange import Capture
from tests.support.events import (
    DONE,
    END,
    ROLE,
    TOOLS,
    WITH_USAGE,
    call,
    chunk,
    completion,
    finish,
    ollama_line,
    text,
    trailer,
    usage,
)
from tests.support.offline import begun, content_after, is_untouched, repaired, reply

ZERO = {"usage": usage(0, 0)}
LARGE_DELTA = "High tide is at noon.\n\n  Low tide follows at six. "
EMPTY = ROLE + text("", "", "") + END
NATIVE = ollama_line("Noon") + ollama_line("", True, prompt_eval_count=5, eval_count=2)
NOT_FOUND = Capture(404, failure=errors.from_response(404, b"404 page not found"))


def localai(*tokens, key="content"):
    opening = chunk({"role": "assistant", "content": None}, **ZERO)
    return opening + text(*tokens, key=key, **ZERO) + finish(usage=usage(9, 3)) + DONE


@pytest.mark.parametrize(
    ("tokens", "content"),
    [
        (("High", "High", " tide"), "High tide"),
        (("ha", "ha", "ha"), "haha"),
        (("So", "So", " very", " very"), "So very very"),
        ((None, "ha", "ha"), "haha"),  # a fixed LocalAI
        (("ha", None, "ha"), "haha"),
    ],
)
def test_localai_loses_only_the_copy(tokens, content):
    assert repaired(localai(*tokens)).content == content


def test_the_echo_in_reasoning_goes_too():
    assert repaired(localai("Hm", "Hm", ".", key="reasoning")).reasoning == "Hm."


def test_a_real_repeat_stays():
    assert is_untouched(ROLE + text("ha", "ha") + END)
    assert repaired(chunk({"role": "assistant"}, **ZERO) + text("ha", "ha") + END).content == "haha"
    counted = ROLE + text("1", usage=usage(9, 1)) + text("1", usage=usage(9, 2)) + END
    assert repaired(counted, profile="localai").content == "11"


def test_the_echo_rule_holds_nothing_back():
    assert content_after(ROLE + text("ha"), profile="localai") == "ha"


def test_what_the_user_sets_beats_the_recognised_profile():
    assert repaired(localai("ha", "ha"), rules={"first_token_echo": False}).content == "haha"


@pytest.mark.parametrize("scrap", [("<think",), ("<t", "h", "ink"), ("<",), ("<think>",)])
def test_the_scrap_goes_however_it_is_tokenized(scrap):
    heard = repaired(ROLE + text(*scrap) + text("Hm", key="reasoning_content") + text("Noon") + END)
    assert (heard.reasoning, heard.content) == ("Hm", "Noon")


@pytest.mark.parametrize(
    "tokens", [("<", "th", ">Tide"), ("<",), ("<think", "er>"), ("<think>", "Hm")]
)
def test_an_answer_that_opens_like_the_tag_is_untouched(tokens):
    assert is_untouched(ROLE + text(*tokens) + END)


def test_a_held_scrap_is_released_when_the_stream_fails():
    assert repaired(reply(ROLE + text("<th"), cut=True)).content == "<th"


def test_a_large_delta_is_split_and_its_extras_stand_once():
    large = chunk({"content": LARGE_DELTA}, choice={"logprobs": {"content": ["lp"]}}, berth=7)
    heard = repaired(ROLE + large + END)
    assert heard.deltas[:6] == ["High", " tide", " is", " at", " noon.", "\n\n  Low"]
    assert heard.content == LARGE_DELTA
    assert [heard.body.count(part) for part in (b'"lp"', b"berth")] == [1, 1]


@pytest.mark.parametrize(
    "deltas",
    [
        ("High tide", " is at noon, and", " low tide is at six"),
        ("x" * 200,),
        ("| - | - | - |",),
        ("中华人民",),
    ],
)
def test_batches_and_long_tokens_are_no_large_deltas(deltas):
    assert is_untouched(ROLE + text(*deltas) + END)


def test_every_splits_steady_batches():
    body = ROLE + text("High tide", " is at noon now") + END
    heard = repaired(body, rules={"split_content": {"every": True}})
    assert len(heard.deltas) == 5


def test_tokens_are_used_only_if_they_spell_the_large_delta():
    assert pieces.by_tokens("a 🌊b", [b"a", b" \xf0\x9f", b"\x8c\x8a", b"b"]) == ["a", " 🌊", "b"]
    assert pieces.by_tokens("ab", [b" a", b"b"]) == ["a", "b"]
    assert pieces.by_tokens("e\u0301x", [b"e", "\u0301".encode(), b"x"]) == ["e\u0301", "x"]
    assert pieces.by_tokens("Ab", [b"a", b"b"]) is None


def test_pieces_come_at_a_models_pace_and_faster_where_the_lag_would_be_too_long():
    short, long = (begun().feed(ROLE + text("word " * words)) for words in (5, 1000))
    assert [short.wait(0.02).body.count(b"word") for _ in range(5)] == [2, 3, 4, 5, 5]
    assert 400 < long.wait(0.25).body.count(b"word") < 600
    assert long.wait(0.25).body.count(b"word") == 1000


def test_a_tool_call_sends_the_rest_at_once():
    script = begun(tools=TOOLS).feed(ROLE + text("word " * 20), call(0, "c1", "tide", '{"port"'))
    assert script.body.count(b"word") == 20 and b"port" in script.body


def test_an_empty_stream_is_asked_for_again_inside_one_response():
    body = ROLE + text("", "", "") + finish() + trailer(5, 40) + DONE
    heard = repaired(body, NATIVE, **WITH_USAGE)
    assert (heard.content, heard.usage, heard.repairs["empty_stream"]) == ("Noon", usage(5, 2), 1)


@pytest.mark.parametrize(
    "native", [NOT_FOUND, reply(ROLE + text("not Ollama's form") + END), reply("<html>")]
)
def test_without_an_ollama_route_it_is_asked_unstreamed(native):
    assert repaired(EMPTY, native, completion({"content": "Noon"})).content == "Noon"


@pytest.mark.parametrize(
    ("server", "members"), [("llama.cpp", {}), ("", {"tool_choice": "required"})]
)
def test_api_chat_is_skipped_where_it_cannot_help(server, members):
    assert json.loads(begun(server=server, **members).feed(EMPTY).calls[1].body)["stream"] is False


def test_an_empty_second_answer_is_the_answer():
    third = completion({"content": "a third try"})
    heard = repaired(EMPTY, ollama_line() * 3 + ollama_line("", True), third)
    assert (heard.content, heard.finish) == ("", "stop")


@pytest.mark.parametrize(
    "body",
    [
        ROLE + END,
        ROLE + text("", "", "", "Noon") + END,
        ROLE + text("", "", "") + finish("length") + DONE,
        ROLE + text("", "", "") + finish(usage=usage(9, 1)) + DONE,
        ROLE + text("", "", "") + chunk({"images": ["…"]}) + END,
    ],
)
def test_a_stream_that_is_rightly_empty_is_untouched(body):
    assert is_untouched(body)


def test_ovai_is_asked_again_at_once_with_think_null():
    opening = chunk({"role": "assistant", "content": ""}, system_fingerprint="fp_gemini")
    script = begun(reasoning_effort="high").feed(opening)
    assert not script.body
    assert script.calls[1].path == "/api/chat"
    assert json.loads(script.calls[1].body)["think"] is None


def test_ovai_is_asked_again_with_tools_before_it_loses_the_text_around_a_call():
    opening = chunk({"role": "assistant", "content": ""}, system_fingerprint="fp_gemini")
    script = begun(tools=TOOLS).feed(opening)
    assert not script.body
    assert json.loads(script.calls[1].body)["stream"] is False


def test_ovai_is_left_alone_with_a_set_api():
    opening = chunk({"role": "assistant", "content": ""}, system_fingerprint="fp_gemini")
    script = begun(api="openai").feed(opening)
    assert len(script.calls) == 1 and script.body
