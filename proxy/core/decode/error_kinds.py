"""Gives an upstream's error the status and the code that clients act on.

SDKs decide by the status whether to retry, and agents by the code whether to shorten the prompt.
"""

import re
from typing import NamedTuple

from proxy.core.decode.token_counts import TokenCounts
from proxy.core.model.failure import INTERNAL, Failure
from proxy.core.text.jsonio import Json

CONTEXT_OVERFLOW = "context_length_exceeded"


def _any_of(*branches: str) -> re.Pattern[str]:
    return re.compile("|".join(branches), re.IGNORECASE)


_EXCEEDS = r"(exceed|overflow|(larger|longer|greater|more) than)"
# "context deadline exceeded" and "context canceled" are Go's words for a request that was ended.
_CAPACITY = r"(context(?! (deadline|cancel))|max(imum)?[ _](model|seq\w*|input|prompt)[ _]len)"
_PROMPT = r"(prompt|input|conversation|messages?)"
# The ways in which servers say that the prompt does not fit the context.
_OVERFLOW = _any_of(
    r"context[ _-]?(length|size|window|limit)[^.]{0,80}(exceed|overflow|too small|reached|is full)",
    _EXCEEDS + r"[^.:=]{0,80}" + _CAPACITY,
    r"max(imum)? (context|prompt) length is",
    r"context (the )?overflow",
    _PROMPT + r"\b[^.]{0,40}too (long|large) for (the |this )?(model|context)",
    _PROMPT + r" (is |are )?too long",
    r"too (long|large) for (the |this )?model with \d",
    r"too many (input |prompt )?tokens",
    r"(input|prompt) (token count|tokens?|length)[^.]{0,60}exceed",
    r"model token limit",
    r"reduce the length of the messages",
    r"prompt exceeds (the )?max",
    r"range of input length",
    r"`inputs` (tokens \+|must have less than)",
    r"tokens to keep from the initial prompt",
)
# The ways in which they say that the model could not be loaded. Such an error often names the
# context that did not fit into memory, but no shorter prompt would help.
_FAILED_LOAD = _any_of(
    r"\b(fail\w*|error|unable|cannot|(could|can)( not|n?.t))( \w+){0,2} (load|loading|allocate)\b",
    r"\b(load|loading|allocation)( \S+){0,2} (failed|failure|error)",
    r"\b(not|never) be loaded",
    r"(fail\w*|unable) to (init\w*|create|start) (the |a |new )?(\w+ )?(context|model|engine)",
    r"(context|model|engine|runner|server) (has )?failed to (init|start)",
    r"(engine|model)( core)? init\w* failed",
    r"out.?of.?(device.?)?memory|\boom\b",
    r"(insufficient|not enough|requires more|available|free) (\w+ )?(memory|v?ram)",
)
# The words that imply a status. The first match wins, so a crash is a 502 whatever else it says.
_STATUS_SIGNS = {
    502: _any_of(r"(cuda|rocm|metal|vulkan) error", r"(error loading|failed to load) model"),
    429: _any_of(
        r"rate.?limit|too.many.requests",
        r"quota|resource.exhausted",
        r"tokens per (min|day)|wait before trying",
    ),
    401: _any_of(
        r"authentication|unauthenticated|unauthorized",
        r"(invalid|incorrect|missing).(api.?)?key",
    ),
    403: _any_of(r"permission.(error|denied)|forbidden|access.denied"),
    404: _any_of(
        r"not.?found.?error|^not.?found$",
        r"model.{0,80}(not.found|does.not.exist)",
        r"(unknown|no.such).model",
    ),
    400: _any_of(
        r"invalid.(request|argument|param|value|prompt|grammar|json|schema)",
        r"bad.?request|validation",
        r"unsupported|not.supported|does.not.support",
        r"content.(filter|policy)",
        r"failed to parse grammar|jinja exception",
    ),
    503: _any_of(r"overloaded|unavailable|loading model"),
    504: _any_of(r"timed.?out|timeout|deadline.exceeded"),
}
# Servers refuse a request's shape with any of these. mlx-lm uses 404.
_SHAPE_STATUSES = (400, 404, 406, 409, 415, 417, 422, 424, 500)
_NOT_FOUND = _any_of(r"not.?found|does.?n.?t.exist|no (route|endpoint|such)")
_LACKS_FEATURE = _any_of(r"that support")  # a router's 404 for a model without tools
# pydantic quotes what it has refused, and the user's words there say nothing of the cause.
_QUOTED_INPUT = re.compile(r"""["']input\\*["']: |input_value=""")
# Gateways pass these on under a status of their own, so the words must show them.
_OTHER_CAUSES = _any_of(
    r"model\W[^.]{0,80}(not.found|not.exist|not loaded|not available)",
    r"(unknown|no.such|invalid|not.a.valid).model|no models? (is |are )?loaded",
    r"rate.?limit|too.many.requests|quota|insufficient.(credit|balance|fund)|credit balance",
    r"unauthenticated|unauthorized|api.?key",
    r"content.(filter|policy|management)|moderation",
    r"(cuda|rocm|metal|vulkan) error|loading model|overloaded|timed.?out",
    r"(runner|process)[^.]{0,30}(terminated|stopped|exited|crashed)",
    r"connection (refused|reset|error)",
)
_MEDIA = r"(images?|audio|vision|multi.?modal)"
_NO_MEDIA = _any_of(
    _MEDIA + r"( inputs?)? (is|are) not supported",
    r"(not|n.t) support " + _MEDIA,
    r"not a multi.?modal model",
    r"missing data required for " + _MEDIA,
)
_LASTING_REFUSAL = _any_of(
    r"jinja exception|template.?error|at row \d+, column \d+",  # a chat template has raised
    r"requires --[a-z]",
    r"does not support|unsupported (param|content|field|role)",
    r"failed to parse (grammar|tools|messages)|json schema conversion failed",
)
_NAMES_PROMPT = _any_of(_PROMPT)
_ABOUT_A_ROLE = _any_of(r"\b(roles?|tool|assistant|system)\b")
_ERROR_STATUS = re.compile(r"[45]\d\d")
# With these statuses an error is no overflow, even if it speaks of too many tokens.
_STATED_NOT_OVERFLOW = (401, 402, 403, 404, 429, 503, 504)
_IMPLIED_NOT_OVERFLOW = (429, 504)
_MAX_SEARCHED_CHARS = 4000


class ErrorKind(NamedTuple):
    """What the client is told of an error, beside its words."""

    status: int | None  # None if nothing says or implies one
    code: str | int | None


def classify(error: Json, message: str, status: int | None) -> ErrorKind:
    """`status` is None inside a reply with status 200."""
    code = error.get("code")
    if not isinstance(code, str | int):
        code = None
    if status and _is_specific(code, error):
        return ErrorKind(status, code)

    texts = _searched_texts(error, message)
    stated = status or _stated_status(error)
    implied = _implied_status(texts)
    may_be_overflow = stated not in _STATED_NOT_OVERFLOW and implied not in _IMPLIED_NOT_OVERFLOW
    if may_be_overflow and _is_overflow(texts):
        # An agent that hears of an overflow shortens its prompt, which does not cure this.
        if _is_about_the_limit(texts[-1]):
            return ErrorKind(400, _code_for_400(code, stated))
        return ErrorKind(400, CONTEXT_OVERFLOW)
    # SDKs retry a 500, and then show words of their own.
    if stated == 500 and _will_never_change(texts[-1]):
        return ErrorKind(400, _code_for_400(code, stated))
    return ErrorKind(stated or implied, code)


def says_overflow(failure: Failure) -> bool:
    """Also if the server has given it a code of its own, which `classify` keeps."""
    if failure.code == CONTEXT_OVERFLOW:
        return True
    words = _own_words(failure.message)
    return failure.status == 400 and _is_overflow([words]) and not _is_about_the_limit(words)


def has_known_cause(failure: Failure) -> bool:
    """Whether it is about something other than the request's shape, such as a key or the load."""
    if failure.code in (CONTEXT_OVERFLOW, INTERNAL):
        return True
    if failure.status not in _SHAPE_STATUSES and not failure.is_unexplained:
        return True
    words = f"{failure.code} {failure.type} {_own_words(failure.message)}"
    if failure.status == 404 and _NOT_FOUND.search(words) and not _LACKS_FEATURE.search(words):
        return True
    if _NO_MEDIA.search(words) and not _ABOUT_A_ROLE.search(words):
        return True
    if _OVERFLOW.search(words) and not _is_about_the_limit(words):
        return True
    return _has_other_cause(words)


def _has_other_cause(words: str) -> bool:
    return bool(_FAILED_LOAD.search(words) or _OTHER_CAUSES.search(words))


def _is_about_the_limit(message: str) -> bool:
    counts = TokenCounts.read(message)
    if not counts.blames_limit:
        return False
    # Without a count of the prompt, any word of it may be the blame.
    return counts.prompt > 0 or not _NAMES_PROMPT.search(message)


def _will_never_change(message: str) -> bool:
    if _has_other_cause(message):
        return False
    return bool(_NO_MEDIA.search(message) or _LASTING_REFUSAL.search(message))


def _code_for_400(code: str | int | None, stated: int | None) -> str | int | None:
    """llama.cpp repeats the status as the code."""
    return 400 if code is not None and code == stated else code


def _is_specific(code: str | int | None, error: Json) -> bool:
    """Many servers only repeat the status or the error's type as its code."""
    if not isinstance(code, str) or code.isdecimal():
        return False
    return code not in ("", error.get("type"))


def _searched_texts(error: Json, message: str) -> list[str]:
    """The error's labels come first, since they are surer than its message."""
    labels = [error.get(key) for key in ("code", "status", "error_type", "type")]
    return [_own_words(text) for text in (*labels, message) if isinstance(text, str)]


def _own_words(text: str) -> str:
    return _QUOTED_INPUT.split(text[:_MAX_SEARCHED_CHARS], maxsplit=1)[0]


def _stated_status(error: Json) -> int | None:
    for key in ("code", "status", "status_code"):
        text = str(error.get(key))
        if _ERROR_STATUS.fullmatch(text):
            return int(text)
    return None


def _implied_status(texts: list[str]) -> int | None:
    for text in texts:
        for status, signs in _STATUS_SIGNS.items():
            if signs.search(text):
                return status
    return None


def _is_overflow(texts: list[str]) -> bool:
    if any(_FAILED_LOAD.search(text) for text in texts):
        return False
    return any(_OVERFLOW.search(text) for text in texts)
