"""What users stored, or wrote, with an earlier release. The files come from commit 67ec2cb."""

import pytest

from proxy.commands import stand_ins
from proxy.config.loading import Source
from proxy.core.rules import RULES
from proxy.core.rules.base import Example
from proxy.core.rules.text_rule import TextRule
from proxy.core.scanner import Markers
from proxy.recording.reader import read_recording
from proxy.recording.replay import replay
from tests.support.events import END, ROLE, text
from tests.support.offline import begun
from tests.support.sockets import ROOT
from tests.support.strict_client import Heard

RELEASED = ROOT / "tests/released"


def test_config_1_loads():
    config = Source(RELEASED / "config-1.toml").load()
    assert (list(config.upstreams), config.limits.max_request_bytes) == (["granite", "ollama"], 2**27)


@pytest.mark.parametrize(
    ("name", "repair"),
    [("localai", "first_token_echo"), ("asked-again", "empty_stream"), ("learnt-route", "split_content")],
)
def test_recording_1_replays(name, repair):
    outcome = replay(read_recording((RELEASED / f"recording-1-{name}.jsonl").read_text()))
    assert outcome.after.content == "".join(stand_ins.ANSWER) and outcome.repairs[repair] and not outcome.after.failure


def test_the_guides_rule_still_works(monkeypatch):
    class Signature(TextRule):
        name = "signature"
        default = True
        example = Example(["Noon.\n-- se", "nt by Acme"])

        def parse(self, text):
            yield from text.until(Markers(["\n-- sent by"]), self.say)
            yield from text.until(Markers([]), self.discard)

    monkeypatch.setitem(RULES, "signature", Signature)
    script = begun().feed(ROLE, *map(text, ["At", " high", " noon", ".\n-- se", "nt by", " A", "c", "me"]), END)
    assert Heard(script.body).content == "At high noon."
