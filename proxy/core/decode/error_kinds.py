"""What kind of failure an upstream's error is. SDKs retry by the status, and agents compact by the code."""

import re

from proxy.core.text.jsonio import Json

CONTEXT_OVERFLOW = "context_length_exceeded"

_OVERFLOW = re.compile(
    r"context[ _-]?(length|size|window|limit)[^.]{0,80}(exceed|overflow|too small|reached|is full)"
    r"|(exceed|overflow|(larger|longer|greater|more) than)[^.:=]{0,80}"
    r"(context(?! (deadline|cancel))|max(imum)?[ _](model|seq\w*|input|prompt)[ _]len)"
    r"|max(imum)? (context|prompt) length is|context (the )?overflow"
    r"|(prompt|input|conversation|messages?)\b[^.]{0,40}too (long|large) for (the |this )?(model|context)"
    r"|(prompt|input|conversation|messages?) (is |are )?too long|too many (input |prompt )?tokens"
    r"|(input|prompt) (token count|tokens?|length)[^.]{0,60}exceed|model token limit|reduce the length of the messages"
    r"|prompt exceeds (the )?max|range of input length|`inputs` (tokens \+|must have less than)"
    r"|tokens to keep from the initial prompt",
    re.IGNORECASE,
)
# Such an error often names the context that did not fit into memory, and no shorter prompt would help.
_FAILED_LOAD = re.compile(
    r"\b(fail\w*|error|unable|cannot|(could|can)( not|n?.t))( \w+){0,2} (load|loading|allocate)\b"
    r"|\b(load|loading|allocation)( \S+){0,2} (failed|failure|error)"
    r"|\b(not|never) be loaded|(fail\w*|unable) to (init\w*|create|start) (the |a |new )?(\w+ )?(context|model|engine)"
    r"|(context|model|engine|runner|server) (has )?failed to (init|start)|(engine|model)( core)? init\w* failed"
    r"|out.?of.?(device.?)?memory|\boom\b|(insufficient|not enough|requires more|available|free) (\w+ )?(memory|v?ram)",
    re.IGNORECASE,
)
# In the order in which they are tried, on an error's code, type and status, and then on its message.
_STATUSES = {
    502: r"(cuda|rocm|metal|vulkan) error|(error loading|failed to load) model",  # whatever else it says
    429: r"rate.?limit|too.many.requests|quota|resource.exhausted|tokens per (min|day)|wait before trying",
    401: r"authentication|unauthenticated|unauthorized|(invalid|incorrect|missing).(api.?)?key",
    403: r"permission.(error|denied)|forbidden|access.denied",
    404: r"not.?found.?error|^not.?found$|model.{0,80}(not.found|does.not.exist)|(unknown|no.such).model",
    400: r"invalid.(request|argument|param|value|prompt|grammar|json|schema)|bad.?request|validation|unsupported"
    r"|not.supported|does.not.support|content.(filter|policy)|failed to parse grammar|jinja exception",
    503: r"overloaded|unavailable|loading model",
    504: r"timed.?out|timeout|deadline.exceeded",
}
_PATTERNS = {status: re.compile(pattern, re.IGNORECASE) for status, pattern in _STATUSES.items()}
_NOT_ABOUT_SIZE = (401, 402, 403, 404, 429, 503, 504)
_MAX_SEARCHED = 4000


def classify(error: Json, message: str, status: int | None) -> tuple[int, str | int | None]:
    """The status and the code for the client. `status` is None inside a reply whose own status was 200."""
    code = code if isinstance(code := error.get("code"), str | int) else None
    has_real_code = (
        isinstance(code, str) and not code.isdecimal() and code not in ("", error.get("type"))
    )
    if status and has_real_code:
        return status, code
    names = [
        name
        for key in ("code", "status", "error_type", "type")
        if isinstance(name := error.get(key), str)
    ]
    texts = [text[:_MAX_SEARCHED] for text in (*names, message)]
    stated = status or next(
        filter(None, (_as_status(error.get(key)) for key in ("code", "status", "status_code"))), 0
    )
    implied = next(
        (each for text in texts for each, pattern in _PATTERNS.items() if pattern.search(text)), 502
    )
    if stated not in _NOT_ABOUT_SIZE and implied not in (429, 504) and _is_overflow(texts):
        return 400, CONTEXT_OVERFLOW
    return stated or implied, code


def _is_overflow(texts: list[str]) -> bool:
    if any(map(_FAILED_LOAD.search, texts)):
        return False
    return any(map(_OVERFLOW.search, texts))


def _as_status(value: object) -> int:
    return int(str(value)) if re.fullmatch(r"[45]\d\d", str(value)) else 0
