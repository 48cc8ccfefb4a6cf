"""`ssefix check`, `ssefix rules` and `ssefix demo`."""

import subprocess

from proxy.commands import stand_ins
from proxy.core.mends import MENDS
from proxy.core.rules import RULES
from proxy.core.servers.profiles import PROFILES
from tests.support.sockets import PATIENCE, ROOT, SSEFIX, Client, free_port, ssefix


def test_check_prints_each_upstreams_effective_rules_and_no_key(tmp_path):
    file = tmp_path / "c.toml"
    file.write_text("""
        [upstreams.a]
        url = "localhost:1?key=secret"
        profile = "granite"
        api_key = "secret"
        rules.usage = false
    """)
    done = ssefix("check", file)
    assert done.returncode == 0
    assert "llamacpp-raw; openai-unstreamed with tools" in done.out
    assert "think_tags" in done.out
    assert "usage" not in done.out
    assert "secret" not in done.out


def test_check_fails_on_a_bad_file(tmp_path):
    file = tmp_path / "c.toml"
    file.write_text("[sever]")
    done = ssefix("check", file)
    assert done.returncode == 2
    assert done.err == f"ssefix: {file}: sever: unknown section 'sever'; did you mean 'server'?\n"


def test_rules_lists_every_rule_and_profile():
    lines = ssefix("rules").out.splitlines()
    first_words = {line.split()[0] for line in lines if line.strip()}
    assert first_words >= {*RULES, *MENDS, *PROFILES}


def test_the_demo_shows_before_and_after_and_ends():
    done = ssefix("demo")
    assert done.returncode == 0
    assert "High│High│ t" in done.out
    assert "<think" in done.out
    assert "∅│∅│∅" in done.out
    assert "│".join(stand_ins.ANSWER) in done.out
    assert "<tool_call>│tide" in done.out
    assert '{"port":"Hull"}' in done.out


def test_the_demo_can_stay_up_for_a_client(stack):
    client = Client(free_port())
    command = [*SSEFIX, "demo", "--serve", "--port", str(client.port)]
    demo = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT))
    stack.callback(demo.kill)
    assert any(b"Point your client" in line for line in demo.stdout)
    for model in ("localai", "granite", "gemini"):
        assert client.hear(model=model).content == "".join(stand_ins.ANSWER)
    demo.terminate()
    assert demo.wait(PATIENCE) == 0
