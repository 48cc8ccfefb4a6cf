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


def test_llamacpp_9222_streams_well_and_needs_a_mend(llamacpp, examine):
    server = llamacpp(9222, "reasoning")
    cured, settings, proxy = examine(server)
    assert cured == {"schema_pattern": True}
    assert (settings, sdk.deltas(proxy)) == ({}, sdk.deltas(server))


@pytest.mark.parametrize("model", ["reasoning", "tool"])
def test_ollama_is_healthy_and_its_context_is_too_small_for_an_agent(ollama, model):
    done = ssefix("doctor", ollama.url, "--model", model)
    assert done.returncode == 0, done.out
    assert "Healthy" in done.out
    assert "history_arguments, role" in done.out
    assert "too small for an agent" in done.out
