"""The examples in docs/architecture.md work as they stand."""

import re
import textwrap

import httpx
import pytest

import ssefix
from proxy.core.clients import BRIDGED_APIS, CLIENT_APIS
from proxy.core.mends import MENDS
from proxy.core.rules import RULES
from proxy.recording.reader import read_recording
from proxy.recording.replay import replay
from tests.support.events import END, NOON, text
from tests.support.offline import Script, repaired
from tests.support.sockets import CHAT, ROOT, wait_for

PAGE = (ROOT / "docs/architecture.md").read_text()


def example(class_name):
    blocks = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    (block,) = [each for each in blocks if f"class {class_name}(" in each]
    names = {}
    exec(textwrap.dedent(block), names)
    return names[class_name]


def test_the_rule(monkeypatch):
    rule = example("Signature")
    monkeypatch.setitem(RULES, rule.name, rule)
    assert repaired(text(*rule.example.chunks) + END, rules={rule.name: True}).content == "Noon."


def test_the_mend(monkeypatch):
    mend = example("NoNames")()
    monkeypatch.setitem(MENDS, mend.name, mend)
    script = Script(**mend.example.request).head(400).feed(mend.example.refusal).end()
    assert tuple(script.head().feed(NOON).report.mends) == (mend.name,)
    assert b'"name"' not in script.calls[-1].body


@pytest.fixture
def completions_api(monkeypatch):
    api = example("CompletionsApi")()
    monkeypatch.setitem(BRIDGED_APIS, api.name, api)
    CLIENT_APIS.append(api)
    yield
    CLIENT_APIS.remove(api)


def test_the_client_api(completions_api, upstream, proxy, tmp_path):
    server = upstream(
        lambda asked: asked.write(NOON) if asked.path == CHAT else asked.answer("", 404)
    )
    request = {"model": "m", "prompt": "When?"}
    answer = {"choices": [{"text": "Noon"}]}

    client = proxy(server, server=f'record = "{tmp_path}"')
    response = client.request("POST", "/v1/completions", request)
    assert response.json == answer
    (file,) = wait_for(lambda: list(tmp_path.glob("*.jsonl")))
    assert replay(read_recording(file.read_text())).body == response.body

    with httpx.Client(transport=ssefix.Transport()) as caller:
        assert caller.post(f"{server.url}/v1/completions", json=request).json() == answer


def test_every_file_that_the_page_names_exists():
    files = ["/" + file.relative_to(ROOT).as_posix() for file in ROOT.glob("[a-z]*/**/*.py")]
    named = set(re.findall(r"`([\w/]+\.py)`", PAGE))
    assert len(named) > 30
    assert [name for name in named if not any(file.endswith("/" + name) for file in files)] == []
