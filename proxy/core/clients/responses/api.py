"""The Responses API, as a bridge to chat completions."""

import functools

from proxy.core.clients.base import ClientApi, ClientRequest, Translation
from proxy.core.clients.responses import reading
from proxy.core.clients.responses.conversation import Conversation
from proxy.core.clients.responses.encoder import ResponsesEncoder
from proxy.core.clients.responses.request import ResponsesRequest
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import Failure
from proxy.core.model.request import parse_body
from proxy.core.text.jsonio import Json, as_list, as_object


class ResponsesApi(ClientApi):
    name = "responses"
    endpoint = "/responses"
    own_route = "/v1/responses"

    def translate(self, request: ClientRequest, now: float) -> Translation:
        body = parse_body(request.body, request.limits)
        size = len(request.body)
        keep = None
        conversation = _conversation(request)
        if conversation:
            body = conversation.resolve(body, now)
            size += conversation.recalled_bytes
            keep = functools.partial(conversation.keep, body)

        translated = ResponsesRequest(body)
        translated.chat.size = size
        return Translation(
            translated.chat,
            ResponsesEncoder(translated, request.limits, request.seed, request.created, keep),
            original=body,
            hosted_tools=tuple(translated.toolbox.hosted_types),
            is_complete=_is_complete(translated),
        )

    def read_back(self, sent: Json) -> list[Chunk]:
        return reading.read_back(sent)

    def may_use_store(self, request: ClientRequest) -> bool:
        conversation = _conversation(request)
        return conversation is not None and conversation.owner_has_stored

    def continues_stored(self, request: ClientRequest, now: float) -> bool:
        conversation = _conversation(request)
        if conversation is None or not conversation.owner_has_stored:
            return False
        try:
            conversation.resolve(parse_body(request.body, request.limits), now)
        except Failure:
            return False
        return conversation.recalled_bytes > 0


def _conversation(request: ClientRequest) -> Conversation | None:
    """A replay has no store. Its recorded request holds the whole conversation."""
    if request.store is None:
        return None
    return Conversation(request.store, request.owner, request.limits)


def _is_complete(request: ResponsesRequest) -> bool:
    """Whether no hosted tool was left out, but for the web search that Codex offers unasked."""
    tools = map(as_object, as_list(request.body.get("tools")))
    unasked = [tool for tool in tools if "external_web_access" in tool]
    return request.toolbox.hosted_types == ["web_search"] * len(unasked)
