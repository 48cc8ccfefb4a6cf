"""The doctor's requests. Each topic is asked unstreamed and streamed, at temperature 0."""

import enum
import itertools
from typing import NamedTuple

from proxy.core.text.jsonio import Json

LOW_MAX_TOKENS = 4

_MAX_TOKENS = 400  # enough for a short thought and a short answer
_PLAIN_PROMPT = "In two short sentences, say what a harbour is."
_WEATHER = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_TOOL = {
    "type": "function",
    "function": {"name": "get_weather", "description": "Weather in a city", "parameters": _WEATHER},
}


class Topic(enum.StrEnum):
    """What a pair of probes is about. They are asked in this order."""

    PLAIN_TEXT = "plain text"
    NON_LATIN_TEXT = "non-Latin text"
    REASONING = "reasoning"
    TOKEN_LIMIT = "token limit"
    USAGE_AND_STOP = "usage and stop string"
    TOOL_CALL = "tool call"


_PROMPTS = {
    Topic.PLAIN_TEXT: _PLAIN_PROMPT,
    Topic.NON_LATIN_TEXT: "Repeat exactly: 潮汐表 🌊 прилив",
    Topic.REASONING: "What is 17 + 26? Think briefly, then answer.",
    Topic.TOKEN_LIMIT: _PLAIN_PROMPT,  # the same prompt, so that a cut shows
    Topic.USAGE_AND_STOP: "Repeat exactly: north east southward west",
    Topic.TOOL_CALL: "What is the weather in Paris? Use the tool.",
}
_PARAMETERS: dict[Topic, Json] = {
    Topic.TOKEN_LIMIT: {"max_tokens": LOW_MAX_TOKENS},
    Topic.USAGE_AND_STOP: {"stop": ["southward"]},
    Topic.TOOL_CALL: {"tools": [_TOOL]},
}


class Probe(NamedTuple):
    """One of the doctor's requests: a topic, streamed or not."""

    topic: Topic
    stream: bool

    def __str__(self) -> str:
        if self.stream:
            return f"{self.topic}, streamed"
        return f"{self.topic}, unstreamed"

    @property
    def unstreamed(self) -> "Probe":
        return Probe(self.topic, stream=False)

    def body(self, model: str) -> Json:
        body: Json = {
            "model": model,
            "messages": [{"role": "user", "content": _PROMPTS[self.topic]}],
            "stream": self.stream,
        }
        if self == USAGE_PROBE:
            body["stream_options"] = {"include_usage": True}
        body["temperature"] = 0
        body["max_tokens"] = _MAX_TOKENS
        body.update(_PARAMETERS.get(self.topic, {}))
        return body


PROBES = [Probe(topic, stream) for topic, stream in itertools.product(Topic, (False, True))]
PLAIN_PROBE = Probe(Topic.PLAIN_TEXT, stream=True)
LIMIT_PROBE = Probe(Topic.TOKEN_LIMIT, stream=True)
USAGE_PROBE = Probe(Topic.USAGE_AND_STOP, stream=True)
RISKY_PROBE = Probe(Topic.TOOL_CALL, stream=True)  # it kills some builds of llama.cpp
SAFE_PROBES = [probe for probe in PROBES if probe != RISKY_PROBE]
