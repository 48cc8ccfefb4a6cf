import re
import tomllib

import pytest

from proxy.config.checking import ConfigError
from proxy.config.endpoint import Endpoint
from proxy.config.loading import Source
from proxy.config.schema import ServerTable
from proxy.config.upstreams import UPSTREAM_KEYS
from proxy.core.model.limits import Limits
from proxy.core.model.request import Rewrite
from proxy.core.rules.selection import select_rules
from tests.support.offline import as_bytes, chat_request
from tests.support.sockets import ROOT

EXAMPLE = ROOT / "config.example.toml"
MAIN = '[upstreams.main]\nurl = "localhost:8080"\n'


@pytest.fixture
def load(tmp_path):
    def load(content):
        (file := tmp_path / "c.toml").write_bytes(as_bytes(content))
        return Source(file).load()

    return load


def test_the_example_loads_has_every_key_and_shows_the_true_defaults():
    config, document = Source(EXAMPLE).load(), tomllib.loads(EXAMPLE.read_text())
    granite = document["upstreams"]["granite"]
    assert set(granite) == set(UPSTREAM_KEYS)
    assert set(granite["request"]) == set(Rewrite.__struct_fields__)
    assert set(document["server"]) == set(ServerTable.__struct_fields__)
    assert set(document["limits"]) == set(Limits.__struct_fields__)
    assert (config.server, config.limits) == (ServerTable(), Limits())


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_config_works_however_it_was_saved(load, encoding, newline):
    content = (MAIN + 'models = ["módel"]  \n# é').replace("\n", newline).encode(encoding)
    assert load(content).first.table.models == ("módel",)


@pytest.mark.parametrize(
    ("url", "base"),
    [
        *[(f"{scheme}localhost:8080{path}", "http://localhost:8080/v1")
          for scheme in ("", "http://", " HTTP://")
          for path in ("", "/", "/v1", "/v1/", "/v1/chat/completions",
                       "/v1/chat/completions/", "/chat/completions")],
        ("[::1]:8080", "http://[::1]:8080/v1"),
        ("localhost:11434/api/chat", "http://localhost:11434/v1"),
        ("llama", "http://llama/v1"),
        ("api.example.com", "https://api.example.com/v1"),
        ("https://user:secret@example.com/openai/?key=secret", "https://example.com/openai"),
    ],
)  # fmt: skip
def test_a_url_works_as_people_type_it(url, base):
    assert Endpoint.parse(url).base == base


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "upstreams: there is none"),
        ("[upstream.main]", "unknown section 'upstream'; did you mean 'upstreams'?"),
        ('[upstreams]\nurl = "x"', "upstreams.url: expected a table; each upstream has a name"),
        ("[upstreams.main]", "upstreams.main.url: this key is required"),
        (
            '[upstreams."a.b"]\nurl = "ftp://x"',
            'upstreams."a.b".url: the scheme must be http or https',
        ),
        (
            '[upstreams.main]\nurl = "localhost:port"',
            "upstreams.main.url: the host or port is not valid",
        ),
        (
            MAIN + 'model = ["a"]',
            "upstreams.main.model: unknown key 'model'; did you mean 'models'?",
        ),
        (MAIN + 'models = "a"', "upstreams.main.models: expected a list, got a string"),
        (
            MAIN + 'profile = "llama.cpp"',
            "upstreams.main.profile: unknown value 'llama.cpp'; did you mean 'llamacpp'?",
        ),
        (MAIN + 'profile = "vllm"', "choose from auto, "),
        (MAIN + "timeout = 5", "'connect_timeout_seconds' or 'idle_timeout_seconds'?"),
        (MAIN + "think_tags = true", "write rules.think_tags"),
        (MAIN + 'aliases = { gpt-4.1 = "x" }', "a name with a dot needs quotes"),
        ('[upstreams.qwen2.5]\nurl = "x"', "a name with a dot needs quotes"),
        (MAIN + 'api_key = "$KEY"', "write ${KEY}"),
        ('[upstreams.main]\nurl = "8080"', "no valid host"),
        (MAIN + 'api = "olama"', "did you mean 'ollama'?"),
        (
            MAIN + 'fallback = "mian"',
            "upstreams.main.fallback: unknown upstream 'mian'; did you mean 'main'?",
        ),
        (MAIN + 'fallback = "main"', "cannot be its own fallback"),
        (
            MAIN + "rules.think-tags = true",
            "rules.think-tags: unknown rule 'think-tags'; did you mean 'think_tags'?",
        ),
        (
            MAIN + 'rules.think_tags = "yes"',
            "rules.think_tags: expected true, false or a table of options",
        ),
        (
            MAIN + "rules.split_content.max_lag = 1",
            "split_content.max_lag: unknown key 'max_lag'; did you mean",
        ),
        (
            MAIN + 'rules.split_content.tokenizer = "no.json"',
            "split_content.tokenizer: there is no file",
        ),
        (MAIN + 'rules.text_tool_calls.formats = ["hermis"]', "did you mean 'hermes'?"),
        (
            MAIN + 'api_key = "${SSEFIX_TEST_UNSET}"',
            "api_key: the environment variable SSEFIX_TEST_UNSET is not set",
        ),
        (
            MAIN + 'headers.x = "a\\nb"',
            "upstreams.main.headers.x: it has a character that an HTTP header cannot",
        ),
        (MAIN + "request.set.stream = false", 'use api = "openai-unstreamed"'),
        (MAIN + "[server]\nport = 70000", "server.port: expected a whole number <= 65535"),
        (MAIN + '[server]\napi_keys = [""]', "server.api_keys[0]: the key is empty"),
        (MAIN + '[server]\ncors_origins = ["chat.example.com"]', "is not an origin"),
        (MAIN + "profile = “auto”", "curly quotes"),
        (MAIN + "profile = auto", "a string needs quotes"),
        (MAIN + "rules.harmony = True", "lower case"),
        (MAIN.encode() + b"# caf\xe9", "line 3 is not UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_path_and_the_nearest_valid_name(load, content, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        load(content)


def test_variables_are_read_in_any_string_and_may_stand_for_numbers(load, monkeypatch):
    monkeypatch.setenv("A_KEY", "secret\n")
    monkeypatch.setenv("A_PORT", "9000")
    tables = 'api_key = "${A_KEY}"\nheaders.x = "${A_PORT} $${A_KEY}"\n[server]\nport = "${A_PORT}"'
    config = load(MAIN + tables)
    assert config.first.headers == {"authorization": "Bearer secret", "x": "9000 ${A_KEY}"}
    assert config.server.port == 9000


def test_what_the_user_sets_beats_the_profile(load):
    table = 'profile = "ovai"\napi = "openai"\n'
    table += "rules = { role = false, split_content.max_lag_ms = 9 }"
    policy = load(MAIN + table).first.policy
    settings = policy.settings(chat_request())
    rules = select_rules(settings.rules)
    assert (settings.api, "role" in rules) == ("openai", False)
    assert (rules["split_content"].every, rules["split_content"].max_lag_ms) == (True, 9)
