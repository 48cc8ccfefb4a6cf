"""The doubled first token, where the traffic decides."""

import pytest

from proxy.core.session.memory import Memory
from proxy.core.session.observer import Observer
from tests.support.events import END, ROLE, chunk, completion, finish, text, usage
from tests.support.offline import Script, is_untouched, policy_of, repaired
from tests.support.strict_client import Heard


class Model(Observer):
    def __init__(self, policy=None):
        self.policy, self.memory, self.advice = policy or policy_of(), Memory(), []

    def advised(self, advice):
        self.advice.append(advice)

    def says(self, *answers, before="", **request):
        """Each answer is its deltas, with | between them."""
        scripts = (
            Script(self.policy, memory=self.memory, observers=[self], **request) for _ in answers
        )
        bodies = (ROLE + before + text(*answer.split("|")) + END for answer in answers)
        return [
            Heard(script.head().feed(body).body).content
            for script, body in zip(scripts, bodies, strict=True)
        ]


@pytest.mark.parametrize("word", ["Hello", " The", "Привет", "Καλά", "E\u0301te\u0301", "McCoy"])
def test_a_new_model_loses_a_doubled_word(word):
    heard = repaired(chunk({"role": "assistant", "content": word}) + text(word, "!") + END)
    assert heard.content == word + "!"


@pytest.mark.parametrize("token", ["1", "Ha", "the", "AAAA", "好的呀", " ", "**", "A12"])
def test_a_new_model_keeps_any_other_repeat(token):
    assert is_untouched(ROLE + text(token, token, "!") + END)


def test_counters_and_logprobs_tell_a_real_repeat_and_padding_does_not():
    def said(first, second):
        return repaired(ROLE + text("Tom", **first) + text("Tom", **second) + END).content

    assert said({"timings": {"predicted_n": 1}}, {"timings": {"predicted_n": 2}}) == "TomTom"
    first = {"choice": {"logprobs": {"content": [-1]}}}
    second = {"choice": {"logprobs": {"content": [-2]}}}
    assert said(first, second) == "TomTom"
    assert said({"obfuscation": "a"}, {"obfuscation": "bc"}) == "Tom"


def test_a_faulty_model_loses_every_doubled_token_and_the_log_says_so_once():
    model = Model()
    assert model.says("1|1|0", "Sure|Sure", "1|1|0", "Yes|Yes") == ["110", "Sure", "10", "Yes"]
    assert model.says("1|1", model="another") == ["11"]
    assert len(model.advice) == 1 and "model 'm' sends its first token twice" in model.advice[0]


def test_the_log_follows_each_change_of_mind():
    (model := Model()).says("Sure|Sure", "A|b", "A|b", "Tom|Tom", "Yes|Yes")
    assert ["twice" in advice for advice in model.advice] == [True, False, True]


def test_an_answer_without_a_repeat_makes_a_model_healthy():
    answers = Model().says("Sure|Sure", "High| tide", "Tom|Tom", "1|1")
    assert answers == ["Sure", "High tide", "TomTom", "11"]
    assert Model().says("Yes", "Tom|Tom") == ["Yes", "TomTom"]


def test_only_two_different_words_in_a_row_make_it_faulty_again():
    assert Model().says("A|b", "Tom|Tom", "Tom|Tom", "A|b", "Bora|Bora")[-1] == "BoraBora"
    assert Model().says("A|b", "Tom|Tom", "Sure|Sure", "1|1") == ["Ab", "TomTom", "Sure", "1"]


def test_the_content_after_reasoning_counts_and_doubled_reasoning_is_no_cure():
    model = Model()
    assert model.says("Sure|Sure", before=text("a", "b", "c", "d", key="reasoning")) == ["Sure"]
    assert model.says("High| tide", before=text("Hm", "Hm", key="reasoning")) == ["High tide"]
    assert model.says("1|1") == ["1"]


def test_an_unstreamed_answer_teaches_nothing():
    model = Model()
    Script(memory=model.memory, stream=False).head().feed(completion({"content": "Noon"})).end()
    assert model.says("Sure|Sure") == ["Sure"]


@pytest.mark.parametrize(
    ("policy", "heard"),
    [
        (policy_of(rules={"first_token_echo": True}), ["Ab", "Tom"]),
        (policy_of("localai"), ["Ab", "Tom"]),
        (policy_of(rules={"first_token_echo": False}), ["TomTom"]),
        (policy_of("llamacpp"), ["TomTom"]),
    ],
)
def test_the_config_and_a_named_profile_beat_what_is_learnt(policy, heard):
    assert Model(policy).says(*["A|b", "Tom|Tom"][-len(heard) :]) == heard


@pytest.mark.parametrize(("content", "heard"), [(None, "100"), ("", "1100")])
def test_localais_sign_needs_null_content(content, heard):
    zero = {"usage": usage(0, 0)}
    opening = chunk({"role": "assistant", "content": content}, **zero)
    assert repaired(opening + text(*"1100", **zero) + finish()).content == heard


def test_a_verdict_expires_an_hour_after_its_latest_evidence():
    model = Model()
    model.says("Sure|Sure", now=0)
    model.says("Yes|Yes", now=3000)
    assert model.says("1|1", now=6000) == ["1"]
    assert model.says("1|1", now=6601) == ["11"]
