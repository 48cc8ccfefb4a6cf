"""The counts of tokens that an error gives, when a request does not fit a model's context."""

import re
from typing import NamedTuple

_COUNT = r"(\d[\d,]{0,14})"
_LIMIT_FIELD = r"max_(?:completion_|new_|output_)?tokens"

_WINDOW = re.compile(
    rf"(?:context (?:length|size|window|limit)|max_model_len|n_ctx)\W{{0,3}}(?:is |of )?{_COUNT}"
    rf"|tokens > {_COUNT} maximum",
    re.IGNORECASE,
)
_PROMPT = re.compile(
    rf"\b{_COUNT} (?:input tokens|prompt tokens|(?:tokens )?(?:in|from) the (?:input|messages))"
    rf"|(?:request|prompt|input) \({_COUNT} tokens\)"
    rf"|(?:resulted in|too long:|n_prompt_tokens\W{{0,3}}) ?{_COUNT}",
    re.IGNORECASE,
)
_OUTPUT = re.compile(
    rf"\b{_COUNT} (?:output tokens|(?:tokens )?(?:in|for) the (?:completion|output))"
    rf"|{_LIMIT_FIELD}\W{{0,3}}(?:is too large\W{{0,3}})?{_COUNT}",
    re.IGNORECASE,
)


class TokenCounts(NamedTuple):
    """Each is 0 if the error does not give it."""

    window: int
    prompt: int
    output: int  # the request's limit

    @classmethod
    def read(cls, message: str) -> "TokenCounts":
        return cls(_find(_WINDOW, message), _find(_PROMPT, message), _find(_OUTPUT, message))

    @property
    def prompt_alone_is_too_long(self) -> bool:
        return 0 < self.window <= self.prompt

    @property
    def blames_limit(self) -> bool:
        """Whether the limit is the larger part, so that a shorter prompt would hardly help."""
        return self.output > self.prompt and not self.prompt_alone_is_too_long


def _find(pattern: re.Pattern[str], message: str) -> int:
    match = pattern.search(message)
    if match is None:
        return 0
    digits = "".join(match.groups(default=""))  # only the alternative that matched has any
    return int(digits.replace(",", ""))
