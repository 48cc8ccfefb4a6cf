"""Usage and logprobs in the form of the Responses API."""

from proxy.core.text.jsonio import Json, as_list, as_object


def usage_from_chat(usage: Json) -> Json | None:
    """Clients need the details, so a count that the server does not report stands as 0."""
    if not usage:
        return None
    prompt_tokens = _count(usage, "prompt_tokens")
    completion_tokens = _count(usage, "completion_tokens")
    prompt_details = as_object(usage.get("prompt_tokens_details"))
    completion_details = as_object(usage.get("completion_tokens_details"))
    return {
        "input_tokens": prompt_tokens,
        "input_tokens_details": {
            "cached_tokens": _count(prompt_details, "cached_tokens"),
            "cache_write_tokens": _count(prompt_details, "cache_write_tokens"),
        },
        "output_tokens": completion_tokens,
        "output_tokens_details": {
            "reasoning_tokens": _count(completion_details, "reasoning_tokens"),
        },
        "total_tokens": _count(usage, "total_tokens") or prompt_tokens + completion_tokens,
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


def _count(counts: Json, key: str) -> int:
    value = counts.get(key)
    return value if type(value) is int else 0
