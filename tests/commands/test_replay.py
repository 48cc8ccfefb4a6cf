"""Recording, and replaying both recordings and pasted output."""

import json
import os
import stat

import pytest

from proxy.commands import stand_ins
from proxy.commands.doctor.fitting import FittedRound
from proxy.commands.doctor.probes import PROBES
from proxy.core.rules.selection import rules_to_config
from proxy.recording.pasted import read_pasted
from proxy.recording.reader import read_recording
from proxy.recording.replay import replay
from tests.support.events import (
    END,
    NOON,
    ROLE,
    TOOLS,
    WITH_USAGE,
    chunk,
    completion,
    cut_into,
    text,
)
from tests.support.sockets import ROOT, ssefix, wait_for
from tests.support.strict_client import Heard


@pytest.fixture
def recording(proxy, tmp_path):
    def start(target, table="", server=""):
        client = proxy(target, table, f"record = '{tmp_path}/tapes'\n{server}")
        client.tapes = lambda: sorted((tmp_path / "tapes").glob("*.jsonl"))
        return client

    return start


@pytest.mark.parametrize("members", [{}, {"tools": TOOLS, **WITH_USAGE}], ids=["plain", "tools"])
@pytest.mark.parametrize(
    ("make", "profile"),
    [
        (stand_ins.localai, "auto"),
        (stand_ins.llamacpp, "auto"),
        (stand_ins.llamacpp, "granite"),
        (stand_ins.ovai, "auto"),
    ],
)
def test_a_replay_gives_the_message_that_the_client_got(
    stand_in, recording, make, profile, members
):
    client = recording(stand_in(make), f'profile = "{profile}"')
    for number in (0, 1):  # the second request may take a route that was learnt from the first
        heard = client.hear(**members)
        tape = wait_for(lambda number=number: client.tapes()[number:])[0]
        outcome = replay(read_recording(tape.read_text()))
        assert Heard(outcome.stream_bytes, bool(members)).message == heard.message


def splits_a_character(asked):
    asked.write(b'data: {"choices":[{"delta":{"content":"\xc3')
    asked.write(b'\xa9"}}]}\n\n')
    asked.write(END)


def breaks_off(asked):
    asked.write(ROLE + text("No"))
    asked.cut()


@pytest.mark.parametrize("script", [splits_a_character, breaks_off])
def test_raw_prints_the_bytes_that_the_client_got(upstream, recording, script):
    client = recording(upstream(script))
    body = client.chat().body
    assert ssefix("replay", "--raw", wait_for(client.tapes)[0]).stdout == body


@pytest.mark.parametrize("profile", ["auto", "off"])
@pytest.mark.parametrize(("status", "body"), [(200, NOON), (429, '{"error": "slow down"}')])
def test_answers_and_errors_are_recorded_with_or_without_repairs(
    upstream, recording, profile, status, body
):
    client = recording(upstream(lambda asked: asked.answer(body, status)), f'profile = "{profile}"')
    client.chat()
    tape = wait_for(client.tapes)[0]
    after = replay(read_recording(tape.read_text())).after
    if status == 200:
        assert (after.content, after.failure) == ("Noon", None)
    else:
        assert after.failure.message == "slow down"


def test_a_recording_is_private_readable_and_free_of_keys(upstream, recording):
    def echoes(asked):
        asked.answer(
            ROLE + text(asked.headers["authorization"]) + END,
            headers={"set-cookie": "id=secret-cookie"},
        )

    client = recording(
        upstream(echoes), 'api_key = "secret-upstream"', 'api_keys = ["secret-proxy"]'
    )
    client.hear(
        headers={"authorization": "Bearer secret-proxy", "cookie": "id=secret-client"},
        api_key="secret-body",
        user="secret-client",
    )
    tape = wait_for(client.tapes)[0]
    records = [json.loads(line) for line in tape.read_text().splitlines()]
    assert "secret" not in tape.read_text()
    assert "When is high tide?" in tape.read_text()
    kinds = [record.get("kind") for record in records]
    assert kinds[:5] == [None, "upstream", "ask", "reply", "body"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (tape, tape.parent)] == [0o600, 0o700]


def test_only_faults_are_kept_on_request(upstream, recording):
    replies = {
        "healthy": NOON,
        "tidied": ROLE + NOON,
        "repaired": ROLE + text("Noon", "<|im_end|>") + END,
        "unfinished": ROLE + text("No"),
    }
    server = upstream(lambda asked: asked.write(replies[asked.json["model"]]))
    client = recording(server, server='record_only = "faults"')
    for model in replies:
        client.hear(model=model)
    wait_for(lambda: len(client.tapes()) >= 2)
    recorded = {read_recording(tape.read_text()).request.model for tape in client.tapes()}
    assert recorded == {"repaired", "unfinished"}


def test_the_oldest_recordings_go_at_the_cap_and_other_files_stay(upstream, recording, tmp_path):
    client = recording(upstream(NOON), server="record_max_mb = 0.01")
    mine = tmp_path / "tapes" / "mine.txt"
    mine.write_text("x" * 19_000)
    for number in range(8):
        model = f"number-{number}"
        client.hear(model=model)
        wait_for(lambda model=model: any(model in tape.read_text() for tape in client.tapes()[-1:]))
    assert 5000 < sum(tape.stat().st_size for tape in client.tapes()) <= 10_000
    assert mine.exists()


def test_a_disk_that_takes_no_more_does_not_harm_the_stream(
    upstream, recording, monkeypatch, caplog
):
    real_open = os.open

    def open_on_full_disk(path, *rest):
        if str(path).endswith(".part"):
            return real_open("/dev/full", os.O_WRONLY)
        return real_open(path, *rest)

    if not os.path.exists("/dev/full"):
        pytest.skip("needs /dev/full")
    client = recording(upstream(NOON))
    monkeypatch.setattr(os, "open", open_on_full_disk)
    assert [client.hear().content for _ in range(3)] == ["Noon"] * 3
    wait_for(lambda: "No space left on device" in caplog.text)
    assert not client.tapes()


def test_a_recording_of_format_1_opens():
    done = ssefix("replay", ROOT / "docs/localai.jsonl")
    for shown in (
        "High│High│ t",
        "first_token_echo",
        "(dropped)",
        "arrived",
        "".join(stand_ins.ANSWER),
    ):
        assert shown in done.out


def test_a_recording_opens_in_a_code_fence_with_its_keys_sorted():
    records = map(json.loads, (ROOT / "docs/localai.jsonl").read_text().splitlines())
    lines = [json.dumps(record, sort_keys=True) for record in records]
    done = ssefix("replay", "--json", stdin="\n".join(["```json", *lines, "```"]))
    assert json.loads(done.out)["message"]["content"] == "".join(stand_ins.ANSWER)


STREAM = ROLE + text("<think") + text("Hm", key="reasoning_content") + text("潮", "!") + END
HEAD = "HTTP/1.1 200 OK\nServer: llama.cpp\nContent-Type: text/event-stream\n\n"
VERBOSE_HEAD = (
    "*   Trying 127.0.0.1:8080...\n> POST /v1 HTTP/1.1\n>\n< HTTP/1.1 200 OK\n< Server: x\n<\n"
)
METER = "\r100   281    0   204  100    77    169     63  0:00:01  0:00:01 --:--:--   233"
COMMAND = "$ curl -N localhost -d '\n{\"stream\": true}'"
PASTES = {
    "curl -N": STREAM,
    "curl -i": HEAD + STREAM,
    "curl -v": VERBOSE_HEAD + STREAM,
    "no blank lines": (HEAD + STREAM).replace("\n\n", "\n").rstrip(),
    "in a fence, with its command": f"```\n{COMMAND}\n{STREAM}```",
    "quoted": "".join(f"> {line}\n" for line in STREAM.splitlines()),
    "in a log": "".join(f"api-1  | 12:00:01 {line}\n" for line in STREAM.splitlines() if line),
    "with curl's meter": STREAM.replace("data:", METER + "data:") + METER,
    "wrapped": "\n".join("\n".join(cut_into(line, 83)) for line in STREAM.splitlines()),
    "with remarks": STREAM.replace("}\n\n", "}  <-- here\n[snip]\ndata: ...\n"),
    "indented": "".join(f"    {line}\n" for line in STREAM.splitlines()),
}


@pytest.mark.parametrize("paste", PASTES.values(), ids=PASTES)
def test_output_is_read_as_people_paste_it(paste):
    outcome = replay(read_pasted(paste, None))
    assert outcome.after.content == "潮!"
    assert outcome.after.reasoning == "Hm"
    assert outcome.after.failure is None
    assert outcome.repairs == {"tag_fragment": 1}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_output_is_read_as_windows_saves_it_from_standard_input(encoding):
    saved = (HEAD + STREAM).replace("\n", "\r\n").encode(encoding)
    report = json.loads(ssefix("replay", "--json", stdin=saved).out)
    assert report["message"]["content"] == "潮!"
    assert report["profile"] == "llamacpp"
    assert report["repairs"] == {"tag_fragment": 1}


def test_an_unstreamed_reply_and_an_error_are_read_too():
    unstreamed = read_pasted(completion({"content": "Noon"}), None)
    assert replay(unstreamed).after.content == "Noon"
    error = read_pasted('HTTP/2 429\n\n{"error": "slow down"}', None)
    assert replay(error).after.failure.message == "slow down"


def test_rules_that_are_off_are_named_and_a_profile_or_config_turns_them_on(tmp_path):
    call_as_text = '<tool_call>{"name": "tide", "arguments": {}}</tool_call>Done.'
    paste = ROLE + text("<think>Hm</think>", call_as_text) + END
    lines = ssefix("replay", stdin=paste).out.splitlines()
    assert "rules.think_tags = true" in lines
    assert "rules.text_tool_calls = true" in lines

    file = tmp_path / "c.toml"
    file.write_text('upstreams.a.url = "a"\nupstreams.b = { url = "b", rules.think_tags = true }')
    for arguments in (("--profile", "granite"), ("--config", file, "--upstream", "b")):
        report = json.loads(ssefix("replay", "--json", *arguments, stdin=paste).out)
        assert report["message"]["reasoning_content"] == "Hm"


def test_a_refusal_is_shown_delta_by_delta():
    done = ssefix("replay", stdin=ROLE + text("I", " cannot", key="refusal") + END)
    assert "refusal I│ cannot" in done.out


def test_a_models_text_stays_text_on_the_screen():
    paste = chunk({"role": "assistant", "content": "\x1b]0;x\x07[bold]:smile:"}) + END
    done = ssefix("replay", stdin=paste)
    assert r"\x1b]0;x\x07[bold]:smile:" in done.out
    assert "\x1b" not in done.out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "there is no chat reply in it"),
        ("<html>Bad Gateway</html>", "there is no chat reply in it"),
        ('{"ssefix_recording": 2}', "has format 2"),
        ('{"ssefix_recording": 1}\n{"kind": "upstr', "line 2 of the recording is damaged"),
    ],
)
def test_bad_input_gets_one_clear_line(content, message):
    done = ssefix("replay", stdin=content)
    assert (done.returncode, done.err.count("\n")) == (2, 1)
    assert message in done.err


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        ("The tag </think> ends a thought.", None),
        ("It ends in `</think>`.", None),
        ("Tides follow the moon.</think>Noon.", {"starts_inside": True}),
    ],
)
def test_starts_inside_is_advised_for_a_closing_tag_and_not_for_its_mention(answer, advice):
    pasted = ROLE + text(*answer) + END
    report = json.loads(ssefix("replay", "--json", stdin=pasted).out)
    assert report["would_fire"] == ({"think_tags": advice} if advice else {})
    probes = {PROBES[0]: read_pasted(pasted, None)}
    assert rules_to_config(FittedRound(probes).policy.rules).get("think_tags") == advice
