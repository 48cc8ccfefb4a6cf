"""The chat completions API. Upstreams are asked in it, so there is nothing to translate."""

from proxy.core.clients.base import ClientApi, ClientRequest, Translation
from proxy.core.clients.chat.encoder import chat_encoder
from proxy.core.model.request import ChatRequest
from proxy.core.servers.policy import BridgeMode, Policy


class ChatApi(ClientApi):
    name = "chat"
    endpoint = "/chat/completions"

    def translate(self, request: ClientRequest, now: float) -> Translation:
        chat = ChatRequest.parse(request.body, request.limits)
        return Translation(chat, chat_encoder(chat.stream, request.limits))

    def bridge_mode(self, policy: Policy) -> BridgeMode:
        return "bridge"
