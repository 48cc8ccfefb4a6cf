"""Names the server for the doctor's report. `servers/recognition.py` has the signs."""

from collections.abc import Mapping

from proxy.commands.display import shortened
from proxy.core.model.server_kind import ServerKind
from proxy.core.servers import recognition
from proxy.core.text import jsonio
from proxy.core.text.jsonio import as_object, as_text
from proxy.recording.exchange import Capture

# The model list comes last: it has no version, and cannot tell Ollama from a server that copies it.
PAGES = (recognition.OLLAMA_VERSION_PATH, recognition.VERSION_PATH, recognition.MODELS_PATH)

_NAMED_WITH_VERSION = (ServerKind.OLLAMA, ServerKind.LOCALAI)
_MAX_VERSION_CHARS = 80


def name_server(pages: Mapping[str, Capture]) -> str:
    """`pages` has the server's reply for each path in `PAGES`."""
    for path in PAGES:
        page = pages[path]
        kind = recognition.by_page(path, page.server, page.body)
        if kind is not ServerKind.UNKNOWN:
            return _name(kind, page)
    version = _version(pages[recognition.VERSION_PATH])
    if version:
        return f"a server with version {version}"
    return ServerKind.UNKNOWN.value


def _name(kind: ServerKind, page: Capture) -> str:
    version = _version(page)
    if version and kind in _NAMED_WITH_VERSION:
        return f"{kind.value} {version}"
    return kind.value


def _version(page: Capture) -> str:
    body = as_object(jsonio.read_object(page.body.decode(errors="replace")))
    return shortened(as_text(body.get("version")), _MAX_VERSION_CHARS)
