"""What the parts of the core know in common about one client's stream."""

import hashlib
from dataclasses import dataclass, field

from proxy.core.model.limits import Limits
from proxy.core.model.request import ChatRequest
from proxy.core.session.memory import Learnt
from proxy.core.text.jsonio import Json

MAX_CHOICES = 128  # OpenAI's own cap on `n`


@dataclass
class StreamState:
    request: ChatRequest
    limits: Limits
    seed: str  # unique to the request; the source of every id that has to be made
    created: int
    learnt: Learnt = field(
        default_factory=Learnt
    )  # from earlier requests, and from this one's opening
    opening: tuple[bool, str] | None = None
    all_finished: bool = False
    usage: Json | None = None
    most_held: int = (
        0  # the most characters that one rule has held back or remembered, and may parse in one go
    )
    _ids_made: int = 0

    def note_opening(self, repeats: bool, word: str = "") -> None:
        """Of several choices, the first to open speaks for the answer."""
        if self.opening is None:
            self.opening, self.learnt = (repeats, word), self.learnt.after_opening(repeats, word)

    def note_held(self, characters: int) -> None:
        self.most_held = max(self.most_held, characters)

    def envelope(self) -> Json:
        """For an upstream that sends none."""
        model = self.request.model or "unknown"
        return {
            "id": f"chatcmpl-{self.seed}",
            "object": "chat.completion.chunk",
            "created": self.created,
            "model": model,
        }

    def new_call_id(self) -> str:
        # The id returns to the server in the next turn, and Mistral's templates take only nine letters or digits.
        self._ids_made += 1
        return (
            "c"
            + hashlib.blake2s(f"{self.seed}/{self._ids_made}".encode(), digest_size=4).hexdigest()
        )

    def closing_bodies(self, finish: Json, totals: Json) -> list[Json]:
        """Put usage, and the vendor fields beside it, where this request expects them."""
        if totals.get("usage") and self.request.wants_usage:
            return [finish, {**finish, "choices": [], **totals}]
        return [finish | totals]

    @property
    def out_of_budget(self) -> bool:
        spent, budget = (self.usage or {}).get("completion_tokens"), self.request.max_tokens
        return (
            budget is not None and isinstance(spent, int) and spent >= budget * self.request.choices
        )
