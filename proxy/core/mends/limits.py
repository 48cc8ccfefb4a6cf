"""What a refusal says about a request's token limit."""

from proxy.core.decode.error_kinds import CONTEXT_OVERFLOW
from proxy.core.decode.token_counts import TokenCounts
from proxy.core.mends.refusal import Refusal
from proxy.core.model.request import ChatRequest
from proxy.core.text.jsonio import Json

LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")

_NAMES = r"max(imum)?[_ ]?((completion|new|output)[_ ]?)?tokens|num_predict"
_OUTPUT = r"output|completion|generated?"
_TOO_LARGE = (
    r"too (large|high|big)|at most|less than|maximum|exceed\w*|above|range|between"
    r"|(cannot|not) be (greater|larger|more)"
)
_TOO_SMALL = r"too (small|low)|at least|minimum|below|must be (greater|larger|more)|was reached"


def is_about_limit(refusal: Refusal, body: Json) -> bool:
    """Whether it names the field, or quotes its value."""
    if not any(body.get(field) for field in LIMIT_FIELDS):
        return False
    if refusal.names(_NAMES):
        return True
    # An overflow gives the size of the window, which many clients take as their limit.
    if refusal.failure.code == CONTEXT_OVERFLOW and not refusal.names(_OUTPUT):
        return False
    return _quotes_limit(refusal, body) or _counts(refusal).output > 0


def says_too_large(refusal: Refusal, body: Json) -> bool:
    return refusal.names(_TOO_LARGE) or _quotes_limit(refusal, body)


def is_cured_without_limit(refusal: Refusal, body: Json) -> bool:
    if _counts(refusal).prompt_alone_is_too_long:
        return False
    has_real_limit = ChatRequest(body).max_tokens is not None  # some clients send -1 for none
    if has_real_limit and refusal.names(_TOO_SMALL):
        return refusal.names(_TOO_LARGE)
    return True


def _counts(refusal: Refusal) -> TokenCounts:
    return TokenCounts.read(refusal.complaint)


def _quotes_limit(refusal: Refusal, body: Json) -> bool:
    limit = ChatRequest(body).max_tokens or 0
    # A small number may be a line or an index, and one like a status may be a status.
    if limit < 100 or 400 <= limit < 600:
        return refusal.names(f"{limit} tokens")
    return refusal.names(f"{limit}|{limit:,}")
