"""Anthropic's Messages API, as a bridge to chat completions."""

from proxy.core.clients.base import ClientApi, ClientRequest, HeaderList, Translation
from proxy.core.clients.messages import errors, reading
from proxy.core.clients.messages.encoder import MessagesEncoder
from proxy.core.clients.messages.request import MessagesRequest
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import Failure
from proxy.core.model.request import parse_body
from proxy.core.text.jsonio import Json

_OWN_HEADERS = (b"anthropic-version", b"anthropic-beta")
_BETA_PARAMETER = "beta=true"


class MessagesApi(ClientApi):
    name = "messages"
    endpoint = "/v1/messages"  # its clients' base URL has no /v1, and other APIs have /messages too
    other_paths = ("/messages",)
    own_route = "/v1/messages"
    has_own_key_header = True

    def translate(self, request: ClientRequest, now: float) -> Translation:
        body = parse_body(request.body, request.limits)
        translated = MessagesRequest(body)
        translated.chat.size = len(request.body)
        return Translation(
            translated.chat,
            MessagesEncoder(translated, request.limits, request.seed),
            original=body,
            hosted_tools=translated.hosted_tools,
            is_complete=not translated.hosted_tools,
        )

    def error_body(self, failure: Failure) -> bytes:
        return errors.response_body(failure)

    def chat_headers(self, headers: HeaderList) -> HeaderList:
        has_token = any(name == b"authorization" for name, _ in headers)
        converted = []
        for name, value in headers:
            if name == b"x-api-key" and value and not has_token:
                converted.append((b"authorization", b"Bearer " + value))
            elif name not in _OWN_HEADERS:
                converted.append((name, value))
        return converted

    def chat_query(self, query: str) -> str:
        """Some chat routes refuse a parameter that they do not know."""
        return "&".join(pair for pair in query.split("&") if pair != _BETA_PARAMETER)

    def read_back(self, sent: Json) -> list[Chunk]:
        return reading.read_back(sent)
