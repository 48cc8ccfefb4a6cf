"""Refusals of how an answer is to be delivered, where the proxy does the server's part."""

import json

import pytest

from tests.core.test_mends import ASK, mended, talk
from tests.support.events import END, NOON, ROLE, completion, text
from tests.support.offline import policy_of
from tests.support.strict_client import Heard


@pytest.mark.parametrize(
    "words",
    [
        "This model only support stream mode, please enable the stream parameter.",
        "parameter.enable_thinking must be set to false for non-streaming calls",
        "enable thinking can not be support when `stream=False`",
        "Stream must be set to true",
        "Requests with max_tokens > 4096 must have stream=true",
    ],
)
def test_a_server_that_only_streams_answers_a_client_that_does_not(words):
    script = talk(lambda body: not body["stream"] and words, stream=False, max_tokens=5000)
    assert json.loads(script.body)["choices"][0]["message"]["content"] == "Noon"
    assert list(script.report.mends) == ["stream_mode"]
    assert script.asked[1]["stream_options"] == {"include_usage": True}


def test_the_usage_that_the_mend_asks_for_may_be_refused_in_turn():
    def check(body):
        if not body["stream"]:
            return "Stream must be set to true"
        return "stream_options" in body and "property 'stream_options' is unsupported"

    assert talk(check, stream=False).report.outcome == "ok"


@pytest.mark.parametrize(
    "words",
    [
        "Cannot use tools with stream",
        "Unsupported value: 'stream' does not support true with this model.",
        "This model doesn't support tool use in streaming mode.",
        "Streaming is not implemented",
    ],
)
def test_a_server_that_cannot_stream_answers_a_client_that_does(words):
    tools = [{"type": "function", "function": {"name": "tide"}}]
    script = talk(
        lambda body: body["stream"] and words,
        answer=completion({"content": "Noon"}),
        tools=tools,
        stream_options={"include_usage": False},
    )
    assert Heard(script.body).content == "Noon"
    assert script.asked[1] == {"model": "m", "stream": False, "messages": [], "tools": tools}


@pytest.mark.parametrize(
    "words",
    [
        "Error in stream: the temperature must be 1",
        "Upstream is not available in your region",
        "The stream broke. Only the harbour master knows why.",
        "Unsupported media type application/octet-stream",
        "Audio stream is not supported",
    ],
)
def test_a_stream_that_is_only_mentioned_stays(words):
    assert not mended(words, messages=[ASK], stream=True)


RUNS_ON = ROLE + text("Noon.\nGu") + text("est: and") + END


def refuses_stop(words="Unsupported parameter: 'stop' is not supported with this model."):
    return lambda body: "stop" in body and words


@pytest.mark.parametrize(
    "words",
    [
        "This model doesn't support the stopSequences field",
        "MLX backend only supports single-token stop strings",
        "'stop' : maximum number of items is 4",
        "Argument not supported on this model: 'stop'",
    ],
)
def test_the_proxy_cuts_at_stop_strings_that_the_server_refuses(words):
    script = talk(refuses_stop(words), answer=RUNS_ON, stop=["\nGuest:"])
    assert Heard(script.body).content == "Noon."
    assert list(script.report.mends) == ["stop_in_proxy"]


def test_stop_strings_are_left_to_a_server_that_takes_them():
    assert talk(lambda body: False, answer=RUNS_ON, stop=["\nGuest:"]).body == RUNS_ON.encode()
    assert not mended("Please stop sending that.", messages=[ASK], stop=["\nGuest:"])


@pytest.mark.parametrize(
    "case",
    [
        {"stop": ["a", "x" * 257]},
        {"stop": [str(number) for number in range(65)]},
        {"stop": "a", "include_stop_str_in_output": True},
        {"stop": "a", "policy": policy_of(rules={"stop_strings": False})},
    ],
)
def test_stop_strings_that_the_proxy_would_not_cut_at_are_never_dropped(case):
    script = talk(refuses_stop(), answer=NOON, **case)
    assert script.status == 400
    assert all("stop" in body for body in script.asked)
