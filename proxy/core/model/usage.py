"""The server's counts of tokens for one answer."""

from typing import NamedTuple

from proxy.core.text.jsonio import Json, as_object


class TokenUsage(NamedTuple):
    """A count that the server does not report is 0."""

    prompt: int = 0  # with the cached ones
    cached: int = 0
    completion: int = 0  # with those of the reasoning
    reasoning: int = 0

    @classmethod
    def read(cls, usage: Json) -> "TokenUsage":
        prompt_details = as_object(usage.get("prompt_tokens_details"))
        completion_details = as_object(usage.get("completion_tokens_details"))
        cached = count_in(prompt_details, "cached_tokens")
        return cls(
            prompt=count_in(usage, "prompt_tokens"),
            cached=cached or count_in(usage, "prompt_cache_hit_tokens"),  # DeepSeek's name
            completion=count_in(usage, "completion_tokens"),
            reasoning=count_in(completion_details, "reasoning_tokens"),
        )


def count_in(counts: Json, key: str) -> int:
    value = counts.get(key)
    if type(value) is not int or not 0 <= value < 2**53:
        return 0
    return value
