"""Rules by flag and by model, and the hints that lead to them."""

import pytest

from proxy.config.checking import ConfigError
from proxy.config.layers import rules_from_flags
from proxy.config.loading import Source
from proxy.core.mends.modes import MendMode
from proxy.core.rules.selection import OFF, rules_to_config
from tests.support.events import END, ROLE, text
from tests.support.sockets import CHAT, ssefix, wait_for

THINKS = ROLE + text("<think>", "Hm", "</think>", "Noon") + END
CONFIG = """
[upstreams.a]
url = "localhost:1"
aliases = { boss = "r1:8b" }
mends = false
request.set = { a = 1 }
rules.split_content = { max_lag_ms = 7 }

[upstreams.a.per_model."r1*"]
api = "ollama"
mends.call_ids = true
request.set = { b = 2 }
rules = { think_tags = { starts_inside = true }, split_content = { every = true }, role = false }

[upstreams.a.per_model."*1*"]
profile = "off"
"""


@pytest.fixture
def file(tmp_path):
    (file := tmp_path / "c.toml").write_text(CONFIG)
    return file


def test_the_first_glob_that_fits_is_laid_over_the_upstream(file):
    upstream = Source(file).load().first
    own = upstream.for_model("boss")
    assert own.policy.profile == "auto"
    assert own.policy.api == "ollama"
    assert own.policy.allowed_mends == {"call_ids": MendMode.ALWAYS}
    assert own.rewrite.set == {"a": 1, "b": 2}
    assert own.policy.rules["split_content"].options == {"max_lag_ms": 7, "every": True}
    assert upstream.for_model("v1").policy.profile == "off"
    assert upstream.for_model("other") == upstream


def test_flags_beat_the_upstreams_table_and_keep_its_options_but_not_a_models(file):
    flags = ['role, split-content,special_tokens.tokens=["[a]", "b"]', "usage=False"]
    rules = rules_from_flags(flags)
    upstream = Source(file, upstreams={"rules": rules}).load().first
    tokens = {"tokens": ("[a]", "b")}
    assert rules_to_config(upstream.policy.rules) == {
        "role": True,
        "split_content": {"max_lag_ms": 7},
        "special_tokens": tokens,
        "usage": False,
    }
    assert upstream.for_model("r1").policy.rules["role"] == OFF


def test_a_hint_names_the_table_that_the_model_already_has(upstream, proxy, caplog):
    proxy(upstream(THINKS), 'per_model."m*".rules.usage = false').hear()
    assert 'in the table per_model."m*": rules.think_tags = true' in caplog.text


def test_check_shows_them(file):
    env = {"SSEFIX_RULES": "stop_strings,usage"}
    done = ssefix("check", file, "--rule", "usage=false", env=env)
    general, own, _ = done.out.split(", for models ")
    assert "stop_strings" in general and "usage" not in general and "think_tags" not in general
    assert "starts_inside = true" in own and "role is off" in own and "always call_ids" in own


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("think_tag", "did you mean 'think_tags'"),
        ("role=maybe", "role=false"),
        ("think_tags.inside=true", "starts_inside"),
    ],
)
def test_a_wrong_flag_is_named(flag, said):
    done = ssefix("serve", "--upstream", "localhost:1", "--rule", flag)
    assert done.returncode == 2 and said in done.err


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('per_model.m.url = "b"', "per_model.m.url"),
        ("per_model.m.think_tags = true", "write rules.think_tags"),
        ("per_model.qwen2.5.rules.role = true", "needs quotes"),
        ("per_model.m.rules.thinktags = true", "per_model.m.rules.thinktags: unknown rule"),
        ("per_model.rules.role = true", "name of the model is missing"),
        ("per_model.m = true", "expected a table"),
    ],
)
def test_a_wrong_table_is_named(file, line, said):
    file.write_text(f'[upstreams.a]\nurl = "a"\n{line}')
    with pytest.raises(ConfigError, match=said):
        Source(file).load()


def test_each_model_gets_its_own_rules_and_the_clients_key(upstream, proxy):
    client = proxy(server := upstream(THINKS), "per_model.r1.rules.think_tags = true")
    assert [client.hear(model=model).reasoning for model in ("r1:latest", "other")] == ["Hm", ""]
    client.chat({"authorization": "Bearer own"}, model="r1")
    assert server.requests[-1].headers["authorization"] == "Bearer own"


def test_of_two_upstreams_that_list_a_model_the_one_without_models_comes_first(upstream, proxy):
    def script(asked):
        if asked.path == CHAT:
            asked.write(THINKS)
        else:
            asked.answer({"data": [{"id": "x"}]})

    url = upstream(script).url
    table = f'models = ["r1"]\nrules.think_tags = true\n[upstreams.rest]\nurl = "{url}"'
    client = proxy(url, table)
    assert [client.hear(model=model).reasoning for model in ("x", "r1", "x")] == ["", "Hm", ""]


def test_a_hint_is_logged_counted_and_recorded_and_its_flag_cures_it(upstream, serve, tmp_path):
    url, folder = upstream(THINKS).url, tmp_path / "r"
    client = serve("--upstream", url, "--record", folder, "--record-only", "faults")
    client.hear(), client.hear()

    def both_are_recorded():
        return client.log().count("hints=think_tags") == len(list(folder.glob("*.jsonl"))) == 2

    wait_for(both_are_recorded)
    metrics = client.request("GET", "/_ssefix/metrics").body
    assert b'hints_total{hint="think_tags",upstream="default"} 2' in metrics
    assert client.log().count("--rule think_tags") == 1
    assert serve("--upstream", url, "--rule", "think_tags").hear().content == "Noon"
