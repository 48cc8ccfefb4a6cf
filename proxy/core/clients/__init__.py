"""The APIs that clients speak. `base.py` says what each must provide."""

from proxy.core.clients.base import ClientApi
from proxy.core.clients.chat.api import ChatApi
from proxy.core.clients.messages.api import MessagesApi
from proxy.core.clients.responses.api import ResponsesApi

CLIENT_APIS: list[ClientApi] = [
    ChatApi(),
    ResponsesApi(),
    MessagesApi(),
]

# Each of these has a config key and a flag of its name, to choose the bridge or the server's route.
BRIDGED_APIS = {api.name: api for api in CLIENT_APIS if api.own_route}
