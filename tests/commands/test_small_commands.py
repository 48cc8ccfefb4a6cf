import subprocess

from proxy.commands import stand_ins
from proxy.core.mends import MENDS
from proxy.core.rules import RULES
from proxy.core.servers.profiles import PROFILES
from tests.support.sockets import PATIENCE, ROOT, SSEFIX, Client, free_port, ssefix


def test_check_prints_each_upstreams_effective_rules_and_no_key(tmp_path):
    (file := tmp_path / "c.toml").write_text(
        '[upstreams.a]\nurl = "localhost:1?key=secret"\nprofile = "granite"\napi_key = "secret"\nrules.usage = false'
    )
    done = ssefix("check", file)
    assert done.returncode == 0 and "llamacpp-raw; openai-unstreamed with tools" in done.out
    assert "think_tags" in done.out and "usage" not in done.out and "secret" not in done.out


def test_check_fails_on_a_bad_file(tmp_path):
    (file := tmp_path / "c.toml").write_text("[sever]")
    done = ssefix("check", file)
    assert (done.returncode, done.err) == (
        2,
        f"ssefix: {file}: sever: unknown section 'sever'; did you mean 'server'?\n",
    )


def test_rules_lists_every_rule_and_profile():
    assert {line.split()[0] for line in ssefix("rules").out.splitlines() if line.strip()} >= {
        *RULES,
        *MENDS,
        *PROFILES,
    }


def test_the_demo_shows_before_and_after_and_ends():
    done = ssefix("demo")
    assert (
        done.returncode == 0
        and "High│High│ t" in done.out
        and "<think" in done.out
        and "∅│∅│∅" in done.out
    )
    assert "│".join(stand_ins.ANSWER) in done.out
    assert "<tool_call>│tide" in done.out and '{"port":"Hull"}' in done.out


def test_the_demo_can_stay_up_for_a_client(stack):
    client = Client(free_port())
    line = [*SSEFIX, "demo", "--serve", "--port", str(client.port)]
    demo = stack.enter_context(subprocess.Popen(line, stdout=subprocess.PIPE, cwd=ROOT))
    stack.callback(demo.kill)
    assert any(b"Point your client" in line for line in demo.stdout)
    assert {client.hear(model=model).content for model in ("localai", "granite", "gemini")} == {
        "".join(stand_ins.ANSWER)
    }
    demo.terminate()
    assert demo.wait(PATIENCE) == 0
