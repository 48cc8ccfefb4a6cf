"""What the decoder and the rules know in common about one client's stream."""

import hashlib
from dataclasses import dataclass, field

from proxy.core.model.learnt import FirstToken, Learnt
from proxy.core.model.limits import Limits
from proxy.core.model.request import ChatRequest
from proxy.core.model.server_kind import ServerKind
from proxy.core.text.jsonio import Json, as_object

MAX_CHOICES = 128  # OpenAI's own cap on `n`


@dataclass
class StreamState:
    """It lasts for all attempts at one upstream."""

    request: ChatRequest
    limits: Limits
    seed: str  # unique to the request; the source of every id that has to be made
    created: int
    learnt: Learnt = field(default_factory=Learnt)  # from earlier requests and this first token
    server: ServerKind = ServerKind.UNKNOWN  # by the first chunk of the present reply
    first_token: FirstToken | None = None
    has_calls_apart: bool = False  # a whole reply's later choices hold nothing but calls
    all_finished: bool = False
    usage: Json | None = None
    most_held: int = 0  # the most characters that one rule has held, and may parse in one go
    _ids_made: int = 0

    def note_first_token(self, token: FirstToken) -> None:
        """Of several choices, the first to begin speaks for the answer."""
        if self.first_token is None:
            self.first_token = token
            self.learnt = self.learnt.after_first_token(token)

    def note_held(self, characters: int) -> None:
        self.most_held = max(self.most_held, characters)

    def envelope(self) -> Json:
        """For an upstream that sends none."""
        return {
            "id": f"chatcmpl-{self.seed}",
            "object": "chat.completion.chunk",
            "created": self.created,
            "model": self.request.model or "unknown",
        }

    def new_call_id(self) -> str:
        # The id returns to the server in the next turn, and Mistral's templates take only nine
        # letters or digits.
        self._ids_made += 1
        source = f"{self.seed}/{self._ids_made}".encode()
        return "c" + hashlib.blake2s(source, digest_size=4).hexdigest()

    def closing_bodies(self, finish: Json, totals: Json) -> list[Json]:
        """Put usage, and the vendor fields beside it, where this request expects them."""
        if totals.get("usage") and self.request.wants_usage:
            return [finish, {**finish, "choices": [], **totals}]
        return [finish | totals]

    @property
    def out_of_budget(self) -> bool:
        spent = as_object(self.usage).get("completion_tokens")
        budget = self.request.max_tokens
        if budget is None or not isinstance(spent, int):
            return False
        return spent >= budget * self.request.choice_count
