"""Tidying is told from repairs, and both from failures."""

import pytest

from proxy.core.session.memory import Memory
from tests.support.events import DONE, END, NOON, ROLE, chunk, finish, text
from tests.support.offline import Script

WITH_ROLE = chunk({"role": "assistant", "content": "No"})


@pytest.mark.parametrize(
    ("reply", "condition"),
    [
        (NOON, "clean"),
        (WITH_ROLE + chunk({"role": "assistant", "content": "on"}) * 40 + END, "tidied"),
        (ROLE + chunk({"reasoning": "Hm", "content": ""}) + text("Noon") + END, "tidied"),
        (ROLE + chunk({"content": "Noon"}, "stop") + DONE, "tidied"),
        (ROLE + chunk({"content": [{"type": "text", "text": "Noon"}]}) + END, "repaired"),
        (ROLE + text("Noon") + finish("MAX_TOKENS") + DONE, "repaired"),
        (WITH_ROLE + text("on", "<|im_end|>") + END, "repaired"),
        (ROLE + text("<think>", "Hm", "</think>", "Noon") + END, "needs_setting"),
        (WITH_ROLE, "failed"),
    ],
)
def test_the_condition_says_what_a_client_would_have_noticed(reply, condition):
    report = Script().head().feed_while_open([reply]).report
    assert report.condition == condition
    assert report.is_fault is (condition not in ("clean", "tidied"))


def test_a_cut_stream_of_a_model_that_ends_its_others_gets_no_hint():
    memory = Memory()

    def hints_for(reply):
        return Script(memory=memory).head().feed_while_open([reply]).report.hints

    assert [hint.name for hint in hints_for(WITH_ROLE)] == ["assume_finished"]
    hints_for(NOON)
    assert hints_for(WITH_ROLE) == ()
