"""What users stored, or wrote, with an earlier release.

A file comes from the commit in its name, or else 67ec2cb.
"""

import pytest

from proxy.commands import stand_ins
from proxy.config.loading import Source
from proxy.core.mends.modes import MendMode
from proxy.core.rules import RULES
from proxy.core.rules.base import RuleExample
from proxy.core.rules.markup.text_rule import TextRule
from proxy.core.text.scanner import Markers
from proxy.recording.reader import read_recording
from proxy.recording.replay import replay
from tests.support.events import END, ROLE, text
from tests.support.offline import begun
from tests.support.sockets import ROOT
from tests.support.strict_client import Heard

RELEASED = ROOT / "tests/released"


def test_config_1_loads():
    config = Source(RELEASED / "config-1.toml").load()
    assert list(config.upstreams) == ["granite", "ollama"]
    assert config.limits.max_request_bytes == 2**27


@pytest.mark.parametrize(
    ("name", "repair"),
    [
        ("localai", "first_token_echo"),
        ("asked-again", "empty_stream"),
        ("learnt-route", "split_content"),
    ],
)
def test_recording_1_replays(name, repair):
    outcome = replay(read_recording((RELEASED / f"recording-1-{name}.jsonl").read_text()))
    assert outcome.after.content == "".join(stand_ins.ANSWER)
    assert outcome.repairs[repair]
    assert not outcome.after.failure


def test_the_second_releases_config_loads():
    config = Source(RELEASED / "4d9d4cb-config-1.toml").load()
    assert config.limits.max_json_values == 2_000_000
    assert config.first.policy.mends == {"developer_role": MendMode.ALWAYS}
    assert list(config.first.variants) == ["granite-4*"]


@pytest.mark.parametrize("name", ["mended", "learnt-mends"])
def test_the_second_releases_mends_replay_as_they_ran(name):
    outcome = replay(read_recording((RELEASED / f"4d9d4cb-recording-1-{name}.jsonl").read_text()))
    assert outcome.mends.keys() == {"system_first", "tool_names", "reasoning_effort"}
    assert outcome.request.body["reasoning_effort"] == "low"
    assert outcome.after.calls[0]["name"] == "mcp__" + "harbour_" * 9


def test_the_second_releases_bridged_recording_replays():
    outcome = replay(read_recording((RELEASED / "4d9d4cb-recording-1-bridged.jsonl").read_text()))
    assert outcome.after.content == "Noon"
    assert b"event: response.completed" in outcome.body


def test_the_guides_rule_still_works(monkeypatch):
    class Signature(TextRule):
        name = "signature"
        default = True
        example = RuleExample(["Noon.\n-- se", "nt by Acme"])

        def parse(self, text):
            yield from text.until(Markers(["\n-- sent by"]), self.say)
            yield from text.until(Markers([]), self.discard)

    monkeypatch.setitem(RULES, "signature", Signature)
    deltas = map(text, ["At", " high", " noon", ".\n-- se", "nt by", " A", "c", "me"])
    script = begun().feed(ROLE, *deltas, END)
    assert Heard(script.body).content == "At high noon."
