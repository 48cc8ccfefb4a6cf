"""A request's life as a script of inputs and outputs."""

import json
import math

import pytest

from proxy.core.model.failure import Failure
from proxy.core.model.limits import Limits
from proxy.core.rules import RULES
from proxy.core.rules.base import Rule
from proxy.core.rules.markup.text_rule import TextRule
from proxy.core.session.events import Ask, Respond
from proxy.core.session.memory import MAX_MODELS, Memory
from proxy.core.session.observer import Observer
from proxy.core.session.states import IllegalMove, SessionState
from proxy.core.text.secrets import Secrets
from tests.support.events import (
    DONE,
    END,
    ENVELOPE,
    NOON,
    ROLE,
    TOOLS,
    call,
    chunk,
    completion,
    event,
    finish,
    ollama_line,
    text,
    usage,
)
from tests.support.offline import Script, begun, is_untouched, outcome, policy_of, repaired
from tests.support.strict_client import Heard

HEARTBEAT = b": keep-alive\n"
CUT = Failure("the connection broke", "stream_cut", broke_off=True, unavailable=True)
OVAI_OPENS = chunk({"role": "assistant", "content": ""}, system_fingerprint="fp_gemini")


def test_the_states_of_a_request():
    script = Script(policy_of("granite"))
    states = [script.session.state]
    for step in (
        script.head,
        lambda: script.feed('{"prompt":""}').end(),
        script.head,
        lambda: script.feed(text("a b c d") + END),
    ):
        states.append(step().session.state)
    states.append(script.wait(1).session.state)
    names = [state.name for state in states]
    assert names == ["ASKING", "BUFFERING", "ASKING", "REPAIRING", "PACING", "DONE"]
    assert [each.path for each in script.calls] == ["/apply-template", "/v1/completions"]


def test_an_input_that_the_state_does_not_expect_raises():
    for move in (
        lambda: Script().feed(ROLE),
        begun().head,
        lambda: begun().feed(NOON, ROLE),
        lambda: Script().tell("start"),
    ):
        with pytest.raises(IllegalMove):
            move()


@pytest.mark.parametrize(
    ("make", "state"),
    [
        (Script, SessionState.ENDING),
        (begun, SessionState.PASSING),
        (lambda: Script(policy_of("off")).head(), SessionState.ASKING),
        (lambda: begun().feed(NOON), SessionState.DONE),
    ],
)
def test_a_move_that_the_state_does_not_allow_raises(make, state):
    with pytest.raises(IllegalMove):
        make().session._move(state)


def test_heartbeats_wait_longer_for_the_status_than_for_a_token():
    script = Script(heartbeats=(45, 15)).wait(44)
    assert not script.body and script.wait(2).body == HEARTBEAT
    assert script.head().feed(ROLE).wait(31).body.count(HEARTBEAT) == 3


def test_tokens_on_the_fast_path_put_off_the_heartbeat_and_the_timeout():
    script = Script(heartbeats=(45, 15)).head().feed(ROLE)
    for _ in range(400):
        script.feed(text("a")).wait(14)
    assert HEARTBEAT not in script.body and script.session.state is SessionState.REPAIRING


def test_a_fallback_after_an_off_upstream_has_its_heartbeats():
    script = Script(policy_of("off"), policy_of(), heartbeats=(45, 15)).wait(100)
    assert not script.body
    assert script.head(503).end().head().wait(16).body.count(HEARTBEAT) == 2


@pytest.mark.parametrize("words", ["Loading model, wait", "The prompt is too long"])
@pytest.mark.parametrize("profile", ["auto", "off"])
def test_the_words_of_an_upstream_that_falls_back_are_told_even_if_they_hang(words, profile):
    told = []

    class Fallbacks(Observer):
        def fell_back(self, failed, fallback, failure):
            told.append(failure.message)

    script = Script(policy_of(profile), policy_of(), observers=[Fallbacks()])
    script.head(502).feed(words).wait(2).head().feed(NOON)
    assert (told, Heard(script.body).content) == ([words], "Noon")


def test_a_fallback_does_not_wait_for_words_that_drip():
    script = Script(policy_of(), policy_of()).head(503)
    script.feed("Loading").wait(1).feed(".").wait(0.5).feed(".").wait(0.5)
    assert script.session.state is SessionState.ASKING


def test_an_off_fallback_continues_a_response_that_heartbeats_began():
    script = Script(policy_of(), policy_of("off"), heartbeats=(1, 1))
    script.wait(1).end(CUT)
    script.head().feed("raw").wait(9).end()
    assert script.body == HEARTBEAT + b"raw"
    assert sum(isinstance(each, Respond) for each in script.events) == 1


def test_an_error_whose_body_hangs_keeps_its_status_and_what_came():
    script = Script().head(429).feed("slow down").wait(3)
    assert (script.report.ending.status, script.report.ending.message) == (429, "slow down")


def test_no_fallback_follows_any_chunk():
    note = event({**ENVELOPE, "choices": [], "note": 1})
    script = Script(policy_of(), policy_of()).head().feed(note).end(CUT)
    assert len(script.calls) == 1 and Heard(script.body).error["code"] == "stream_cut"
    commented = Script(policy_of(), policy_of()).head().feed(": hello\n\n").end(CUT)
    assert commented.events[-1] == Ask("u1", script.calls[0])


def test_an_abort_sends_all_of_a_large_delta_that_waits():
    shutdown = Failure("shutting down", "shutting_down", 503, broke_off=True)
    for ending, finished in ((END, "stop"), ("", None)):
        script = begun().feed(ROLE + text("word " * 100) + ending).tell("abort", shutdown)
        heard = Heard(script.body)
        assert (heard.content, heard.finish) == ("word " * 100, finished)


def test_a_request_that_cannot_take_the_learnt_route_does_not_erase_it():
    memory = Memory()
    Script(memory=memory).head().feed(OVAI_OPENS).head().feed(ollama_line("Noon", True))
    forced = Script(memory=memory, tools=TOOLS, tool_choice="required")
    forced.head().feed(completion({"content": "Noon"})).end()
    assert forced.calls[0].path is None and Heard(forced.body).content == "Noon"
    assert Script(memory=memory).calls[0].path == "/api/chat"


def test_ovais_route_expires_though_it_is_in_use():
    memory = Memory()
    Script(memory=memory).head().feed(OVAI_OPENS).head().feed(ollama_line("Noon", True))
    within_the_hour = Script(memory=memory, now=3599).head().feed(ollama_line("Noon", True))
    assert within_the_hour.calls[0].path == "/api/chat"
    assert Script(memory=memory, now=3600).calls[0].path is None


def test_a_learnt_route_that_fails_is_forgotten():
    memory = Memory()
    Script(memory=memory).head().feed(OVAI_OPENS).head().feed(ollama_line("Noon", True))
    Script(memory=memory).head(404).end().head().feed(completion({"content": "Noon"})).end()
    assert Script(memory=memory).calls[0].path is None


def test_the_memory_is_bounded():
    memory = Memory()
    for number in range(MAX_MODELS + 1):
        memory.note("u", str(number), 1, recoveries=1)
    assert [memory.recall("u", model, 0).recoveries for model in ("0", "1")] == [0, 1]


def test_an_edit_that_keeps_the_length_is_a_repair_streamed_or_not(monkeypatch):
    class Shout(TextRule):
        name, default = "shout", False

        def parse(self, text):
            while (yield from text.peek()):
                self.say(text.take().upper())

    monkeypatch.setitem(RULES, "shout", Shout)
    assert repaired(NOON, rules={"shout": True}).repairs["shout"] == 2
    script = begun({"shout": True}, stream=False).feed(completion({"content": "Noon"})).end()
    assert json.loads(script.body)["choices"][0]["message"]["content"] == "NOON"


@pytest.mark.parametrize("body", [NOON, ROLE + text("No"), ROLE + finish() + finish() + DONE])
@pytest.mark.parametrize("finish_reason", [True, False])
@pytest.mark.parametrize("each_choice", [True, False])
def test_flush_is_called_once(monkeypatch, body, finish_reason, each_choice):
    flushes = []

    class Spy(Rule):
        name, default, per_choice = "spy", False, each_choice

        def flush(self, finish):
            flushes.append(finish)
            return []

    monkeypatch.setitem(RULES, "spy", Spy)
    outcome(body, rules={"spy": True, "finish_reason": finish_reason})
    assert len(flushes) == 1


@pytest.mark.parametrize(
    "ending",
    [
        call(0, "c1", "clock", "") + finish(usage=usage(5, 9)),
        chunk({"tool_calls": [{"index": 0, "id": "c1", "function": {"name": "clock"}}]}, "length"),
        call(0, "c1", "clock", "") + finish("MAX_TOKENS"),
    ],
)
def test_tool_calls_sees_the_token_limit_without_the_finish_rule(ending):
    body = ROLE + ending + DONE
    result = outcome(body, rules={"finish_reason": False}, tools=TOOLS, max_tokens=9)
    assert [each.get("arguments", "") for each in result.after.calls] == [""]  # and not "{}"


def test_a_chunk_that_ends_in_a_possible_marker_waits_whole():
    body = ROLE + text("If x <", " y", " or a[", "0]") + chunk({})
    body += text(" <t") + chunk({}) + text("o") + END
    assert is_untouched(body, rules={"text_tool_calls": True}, tools=TOOLS)


def test_too_many_values_are_refused_by_name():
    result = outcome(ROLE + text("a", more=[0] * 3000) + END, limits=Limits(max_json_values=2000))
    assert result.after.failure.code == "max_json_values"


@pytest.mark.slow
def test_a_large_document_reads_like_a_small_one():
    entries = [{"logprob": -1e-5, "bytes": [n], "token": "é"} for n in range(45_000)]
    result = outcome(completion({"content": "a"}, entries=entries, low=-math.inf), stream=False)
    assert result.after.completion["entries"] == entries and result.repairs == {"framing": 1}


@pytest.mark.parametrize(
    "spelling",
    [
        "a/b+c=012345",
        r"a\/b+c=012345",
        r"a/b\u002Bc=012345",
        "a%2Fb%2Bc%3D012345",
        "a&#x2F;b+c=012345",
    ],
)
def test_a_key_is_masked_in_any_spelling(spelling):
    masked = Secrets(["a/b+c=012345"]).mask(f"bad {spelling}!".encode())
    assert masked == b"bad %b!" % (b"*" * len(spelling))


def test_a_models_own_words_are_not_masked_in_a_reply_that_passes():
    secrets, said = Secrets(["lm-studio"]), b'{"error":null,"content":"try lm-studio"}'
    assert secrets.mask_errors(said) == said
    assert b"studio" not in secrets.mask_errors(b'{"error":"bad lm-studio"}')


@pytest.mark.parametrize("message", [1, {"role": "assistant"}, {"content": "on"}])
def test_a_message_beside_a_delta_does_not_replace_an_unstreamed_answer(message):
    body = ROLE + text("No") + chunk({"content": "on"}, "stop", choice={"message": message}) + DONE
    (choice,) = json.loads(begun(stream=False).feed(body).body)["choices"]
    assert choice["message"]["content"] == "Noon"


def test_a_stream_of_which_no_chunk_is_left_still_ends_as_a_stream(monkeypatch):
    class DropAll(Rule):
        name, default = "drop_all", False

        def feed(self, chunk):
            return []

    monkeypatch.setitem(RULES, "drop_all", DropAll)
    script = begun({"drop_all": True, "finish_reason": False}).feed(text("a") + DONE)
    assert (script.status, script.body) == (200, DONE.encode())


def test_a_reply_without_an_answer_has_its_other_members_quoted():
    said = {
        "choices": None,
        "usage": {"total_tokens": 0},
        "base_resp": {"status_msg": "rate limit"},
    }
    script = Script(stream=False).head().feed(json.dumps({**ENVELOPE, **said})).end()
    message = json.loads(script.body)["error"]["message"]
    assert message.endswith('holds no answer: {"base_resp":{"status_msg":"rate limit"}}')
