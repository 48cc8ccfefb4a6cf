"""`ssefix check`, `ssefix rules` and `ssefix demo`."""

import subprocess

import pytest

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


@pytest.mark.slow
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


@pytest.mark.parametrize(("name", "page"), [("think_tags", "rules"), ("developer_role", "mends")])
def test_rules_prints_one_page_of_the_manual(name, page):
    printed = ssefix("rules", name).out
    assert printed.startswith(f"### {name}\n")
    assert printed in (ROOT / f"docs/{page}.md").read_text()


def test_rules_names_the_nearest_page():
    done = ssefix("rules", "think_tag")
    assert (done.returncode, "did you mean 'think_tags'" in done.err) == (2, True)


@pytest.mark.parametrize(("api", "warns"), [("openai", True), ("ollama", False)])
def test_check_warns_of_options_that_the_api_ignores(tmp_path, api, warns):
    file = tmp_path / "ssefix.toml"
    file.write_text(f'[upstreams.a]\nurl = "a"\napi = "{api}"\nrequest.set.options.num_ctx = 9')
    assert ("ignores options" in ssefix("check", file).out) is warns


def test_check_says_that_a_key_of_the_proxys_is_not_passed_on(tmp_path):
    file = tmp_path / "ssefix.toml"
    file.write_text('[server]\napi_keys = ["door"]\n[upstreams.a]\nurl = "a"')
    assert "stays with the proxy" in ssefix("check", file).out
