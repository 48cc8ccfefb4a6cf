import json
import tomllib

import pytest

from tests.real import sdk
from tests.real.servers import ANSWER
from tests.support.sockets import ssefix

pytestmark = pytest.mark.real


@pytest.fixture
def examine(tmp_path, serve):
    """Whether each finding was cured, the written settings, and a proxy that runs on them."""

    def run(server, *arguments):
        file = tmp_path / "written.toml"
        done = ssefix("doctor", server.url, "--json", "--write", file, *arguments)
        cured = {finding["fault"]: finding["cured"] for finding in json.loads(done.out)["findings"]}
        assert done.returncode == bool(cured)
        settings = tomllib.loads(file.read_text())["upstreams"]["default"]
        without_url = {key: value for key, value in settings.items() if key != "url"}
        return cured, without_url, serve("--config", file)

    return run


def test_llamacpp_6441_gets_the_granite_profile(llamacpp, examine):
    cured, settings, proxy = examine(llamacpp(6441, "granite"))
    assert cured["tag_fragment"] is True
    assert cured["split_content"] is True
    assert settings == {"profile": "granite"}
    assert sdk.deltas(proxy) == ANSWER


def test_the_crash_of_llamacpp_6441_is_a_finding(llamacpp, examine):
    cured, settings, _ = examine(llamacpp(6441, "granite-tool"))
    assert "crash" in cured and settings.get("api") == "openai-unstreamed"


def test_llamacpp_9222_streams_well_and_needs_two_mends(llamacpp, examine):
    cured, settings, proxy = examine(server := llamacpp(9222, "reasoning"))
    assert cured == {"history_arguments": True, "schema_pattern": True}
    assert (settings, sdk.deltas(proxy)) == ({}, sdk.deltas(server))


def test_ollama_has_a_repeated_role_and_gets_no_settings(ollama, examine):
    cured, settings, proxy = examine(ollama, "--model", "reasoning")
    # Its reasoning has content: "" beside it.
    assert cured == {"role": True, "content_shape": True, "history_arguments": True}
    assert settings == {}
    assert sdk.final(proxy, model="reasoning").message.role == "assistant"
