"""What a client API is. The rest of ssefix knows a client's request only through these types."""

from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from proxy.core.clients.encoder import Encoder
from proxy.core.clients.model_name import model_in
from proxy.core.clients.store import Store
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import Failure, over_limit
from proxy.core.model.limits import Limits
from proxy.core.model.request import ChatRequest
from proxy.core.model.upstream_call import CHAT_PATH
from proxy.core.servers.policy import BridgeMode, Policy
from proxy.core.text import jsonio
from proxy.core.text.jsonio import Json

HeaderList: TypeAlias = list[tuple[bytes, bytes]]  # with the names in lower case


@dataclass
class Translation:
    """A client's request as a chat request, and the encoder for the way back."""

    chat: ChatRequest
    encoder: Encoder
    original: Json | None = None  # the client's request, if it is not `chat` itself
    hosted_tools: tuple[str, ...] = ()  # the types of the tools that were left out
    is_complete: bool = True  # `chat` asks for all that the client's user wanted


@dataclass
class ClientRequest:
    """A request as it came from the client."""

    api: "ClientApi"
    path: str
    body: bytes
    limits: Limits
    seed: str  # unique to the request; the source of every id that has to be made
    created: int  # in seconds since 1970
    compressed_body: bytes | None = None  # as the client sent it, if that differs from `body`
    store: Store | None = None
    owner: bytes = b""  # stands for the client's keys in the store
    is_upload: bool = False  # its body is passed on as it arrives, and is not in `body`
    model: str = ""
    translation: Translation | None = None  # set if no other route can take the request

    @property
    def size(self) -> int:
        if self.translation:
            return self.translation.chat.size
        return len(self.body)

    @property
    def chat_path(self) -> str:
        """Where the upstream is asked for a chat completion."""
        if self.api.own_route:
            return CHAT_PATH
        return self.path

    def read(self, now: float) -> None:
        """Find the model, to route by. Raises a `Failure` for a request that no server can take."""
        if self.api.own_route:
            # The server's own route may take what the bridge cannot, so nothing is checked yet.
            self.model = model_in(self.body)
            return
        self.translation = self.translate(now)
        self.model = self.translation.chat.model

    def translate(self, now: float) -> Translation:
        if self.is_upload:
            raise over_limit("the request body", self.limits, "max_request_bytes", 413)
        return self.api.translate(self, now)


class ClientApi:
    """An API that clients speak. A subclass and a line in `CLIENT_APIS` add one."""

    name: ClassVar[str]  # in the config, in flags and in recordings
    endpoint: ClassVar[str]  # its path below a base URL
    other_paths: ClassVar[tuple[str, ...]] = ()  # at which a client with a wrong base URL asks
    # The server's own route for this API. Where that will not do, ssefix is a bridge to chat.
    own_route: ClassVar[str | None] = None
    generates: ClassVar[bool] = True  # its replies are a model's answers
    has_own_key_header: ClassVar[bool] = False  # which a server without this API does not read

    def translate(self, request: ClientRequest, now: float) -> Translation:
        """Raises a `Failure` for a request that is not well formed, or that chat cannot express."""
        raise NotImplementedError

    def error_body(self, failure: Failure) -> bytes:
        """For a response whose status is the failure's."""
        return failure.raw or jsonio.write(failure.body())

    def chat_headers(self, headers: HeaderList) -> HeaderList:
        """The client's headers, for any call that is not its own request."""
        return headers

    def chat_query(self, query: str) -> str:
        """The same for its query."""
        return query

    def read_back(self, sent: Json) -> list[Chunk]:
        """What one of a bridge's events, or its whole answer, says. It is for the inspector."""
        return []

    def bridge_mode(self, policy: Policy) -> BridgeMode:
        return policy.bridge_mode(self.name)

    def may_use_store(self, request: ClientRequest) -> bool:
        """Quick to tell: whether `translate` may recall far more than the request holds."""
        return False

    def continues_stored(self, request: ClientRequest, now: float) -> bool:
        """Whether the request refers to a conversation that only the bridge has."""
        return False


class OtherApi(ClientApi):
    """Stands for every API that ssefix does not speak. Its requests are passed on as they are."""

    name = "other"
    generates = False

    def __init__(self, neighbour: ClientApi | None = None) -> None:
        """A route below a known API's, such as for counting tokens, has errors in that form."""
        self._neighbour = neighbour or ClientApi()

    def error_body(self, failure: Failure) -> bytes:
        return self._neighbour.error_body(failure)

    def bridge_mode(self, policy: Policy) -> BridgeMode:
        return "native"


OTHER_API = OtherApi()
