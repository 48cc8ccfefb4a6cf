"""The official clients."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import openai

from tests.support.events import tool

HELLO = {"role": "user", "content": "Hello"}
WEATHER = [tool("get_weather", ["city"], city="string")]
PARIS = [["get_weather", {"city": "Paris"}]]


def request(**members):
    return {"model": "m", "messages": [HELLO], "temperature": 0, **members}


def completions(target):
    client = openai.OpenAI(base_url=f"{target.url}/v1", api_key="any", max_retries=0, timeout=60)
    return client.chat.completions


def chunks(target, **members):
    """With `create(stream=True)`."""
    return list(completions(target).create(stream=True, **request(**members)))


def deltas(target, **members):
    return [
        c.choices[0].delta.content
        for c in chunks(target, **members)
        if c.choices and c.choices[0].delta.content
    ]


def final(target, **members):
    """The `.stream()` helper's snapshot, since `get_final_completion` refuses a cut answer."""
    with completions(target).stream(**request(**members)) as stream:
        return stream.until_done().current_completion_snapshot.choices[0]


def calls(choice):
    return [
        [call.function.name, json.loads(call.function.arguments)]
        for call in choice.message.tool_calls
    ]


def read_with_npm(target, **members):
    script = Path(__file__).with_name("npm") / "read.js"
    printed = run_client("node", script, f"{target.url}/v1", json.dumps(request(**members)))
    return json.loads(printed)


def run_client(*line, **variables):
    """With an empty environment, a new home and telemetry off."""
    with tempfile.TemporaryDirectory() as home:
        env = {
            "PATH": os.environ["PATH"],
            "HOME": home,
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            **variables,
        }
        done = subprocess.run(
            line, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120, env=env
        )
    assert done.returncode == 0, done.stderr
    return done.stdout
