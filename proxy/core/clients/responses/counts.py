"""Usage and logprobs in the form of the Responses API."""

from proxy.core.model.usage import TokenUsage, count_in
from proxy.core.text.jsonio import Json, as_list, as_object


def usage_from_chat(usage: Json) -> Json | None:
    """Clients need the details, so a count that the server does not report stands as 0."""
    if not usage:
        return None
    tokens = TokenUsage.read(usage)
    prompt_details = as_object(usage.get("prompt_tokens_details"))
    return {
        "input_tokens": tokens.prompt,
        "input_tokens_details": {
            "cached_tokens": tokens.cached,
            "cache_write_tokens": count_in(prompt_details, "cache_write_tokens"),
        },
        "output_tokens": tokens.completion,
        "output_tokens_details": {"reasoning_tokens": tokens.reasoning},
        "total_tokens": count_in(usage, "total_tokens") or tokens.prompt + tokens.completion,
    }


def logprobs_from_chat(logprobs: Json) -> list[Json]:
    tokens = []
    for entry in map(as_object, as_list(logprobs.get("content"))):
        alternatives = [_token(as_object(each)) for each in as_list(entry.get("top_logprobs"))]
        tokens.append(_token(entry) | {"top_logprobs": alternatives})
    return tokens


def _token(entry: Json) -> Json:
    return {
        "token": entry.get("token"),
        "logprob": entry.get("logprob"),
        "bytes": entry.get("bytes") or [],
    }
