"""The requests that the doctor makes. Each topic is asked unstreamed and streamed, at temperature 0."""

from typing import NamedTuple

from proxy.core.text.jsonio import Json

TOKEN_LIMIT = 4
_ROOM = 400  # tokens: enough for a short thought and a short answer
_PLAIN = "In two short sentences, say what a harbour is."
_WEATHER = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_TOOL = {
    "type": "function",
    "function": {"name": "get_weather", "description": "Weather in a city", "parameters": _WEATHER},
}

_TOPICS: dict[str, tuple[str, Json]] = {
    "plain text": (_PLAIN, {}),
    "non-Latin text": ("Repeat exactly: 潮汐表 🌊 прилив", {}),
    "reasoning": ("What is 17 + 26? Think briefly, then answer.", {}),
    "token limit": (_PLAIN, {"max_tokens": TOKEN_LIMIT}),  # the plain prompt, so that a cut shows
    "usage and stop string": ("Repeat exactly: north east southward west", {"stop": ["southward"]}),
    "tool call": ("What is the weather in Paris? Use the tool.", {"tools": [_TOOL]}),
}


class Probe(NamedTuple):
    topic: str
    stream: bool

    def __str__(self) -> str:
        return f"{self.topic}, {'streamed' if self.stream else 'unstreamed'}"

    def body(self, model: str) -> Json:
        prompt, more = _TOPICS[self.topic]
        body = {
            "model": model,
            "messages": [{"role": "user", "content": prompt}],
            "stream": self.stream,
        }
        if self == USAGE:
            body["stream_options"] = {"include_usage": True}
        return body | {"temperature": 0, "max_tokens": _ROOM} | more


TOPICS = list(_TOPICS)
PROBES = [Probe(topic, stream) for topic in TOPICS for stream in (False, True)]
USAGE = Probe("usage and stop string", stream=True)
RISKY = PROBES[-1]  # a streamed tool call kills some builds of llama.cpp
