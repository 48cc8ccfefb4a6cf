"""A request's stop strings, and those of them at which the proxy itself can cut an answer."""

from proxy.core.text.jsonio import Json, as_text

_MAX_STRINGS = 64
_MAX_LENGTH = 256


def all_stop_strings(body: Json) -> list[str]:
    stop = body.get("stop")
    if not isinstance(stop, list):
        stop = [stop]
    return [text for text in stop if as_text(text)]


def watched_stop_strings(body: Json) -> list[str]:
    if body.get("include_stop_str_in_output"):
        return []
    short_enough = [text for text in all_stop_strings(body) if len(text) <= _MAX_LENGTH]
    return short_enough[:_MAX_STRINGS]
