"""A look at the pages that show which server an upstream is, and cost it no generation."""

from proxy.core.decode import errors
from proxy.core.model.server_kind import ServerKind
from proxy.core.servers import recognition
from proxy.core.session.attempts import BufferedReply
from proxy.core.session.own_route import NO_ROUTE_STATUSES
from proxy.core.session.pacing import TIMER_RESOLUTION

LOOKUP_SECONDS = 3.0  # for all pages together

_PATHS = (recognition.MODELS_PATH, recognition.OLLAMA_VERSION_PATH, recognition.ROOT_PATH)


class Lookups:
    """Goes from page to page, until one shows the server."""

    def __init__(self, now: float) -> None:
        self.deadline = now + LOOKUP_SECONDS
        self.server = ServerKind.UNKNOWN
        self._paths = list(_PATHS)
        self._has_listed_models = False

    @property
    def path(self) -> str:
        """Of the page that is asked for now."""
        return self._paths[0]

    @property
    def is_conclusive(self) -> bool:
        """A server that is starting, or that wants another key, may show itself next time."""
        return self.server is not ServerKind.UNKNOWN or self._has_listed_models

    def note(self, reply: BufferedReply | None) -> None:
        """`reply` is None if the page could not be had."""
        path = self._paths.pop(0)
        if reply is None:
            return
        self.server = recognition.by_page(path, reply.server_header, bytes(reply.body))
        if path == recognition.MODELS_PATH:
            self._has_listed_models = not _is_withheld(reply.status)

    def goes_on(self, now: float) -> bool:
        has_time = now + TIMER_RESOLUTION < self.deadline
        return self.server is ServerKind.UNKNOWN and bool(self._paths) and has_time


def _is_withheld(status: int) -> bool:
    """For now, or from this client."""
    if status in NO_ROUTE_STATUSES:
        return False
    return 400 <= status < 500 or status in errors.UNAVAILABLE
