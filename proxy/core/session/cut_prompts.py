"""Gives a hint when Ollama has answered from a part of the prompt."""

from dataclasses import dataclass

from proxy.core.model.server_kind import ServerKind
from proxy.core.servers import ollama_context
from proxy.core.session.attempts import ChatAttempt, FirstChunk
from proxy.core.session.hints import Hint, scope_of

CUT_PROMPT = "cut_prompt"

_SMALLEST_CONTEXT = 256
_MARGIN = 0.9  # for what a template leaves out


@dataclass(frozen=True)
class OllamaPrompt:
    """A prompt that Ollama has answered, and that is long enough to have been cut."""

    attempt: ChatAttempt
    fewest_tokens: int
    tokens_read: int  # by the server's count; 0 if it gave none

    @classmethod
    def of(cls, attempt: ChatAttempt, first: FirstChunk, tokens_read: int) -> "OllamaPrompt | None":
        is_ollama = first.server is ServerKind.OLLAMA or first.is_ollama_form
        if not is_ollama or attempt.settings.for_ovai:
            return None
        if attempt.target.policy.profile == "off":
            return None
        fewest_tokens = ollama_context.fewest_tokens(attempt.request)
        if max(fewest_tokens, tokens_read) < _SMALLEST_CONTEXT * _MARGIN:
            return None
        return cls(attempt, fewest_tokens, tokens_read)

    def hint_by_counts(self) -> Hint | None:
        if not 0 < self.tokens_read < self.fewest_tokens * _MARGIN:
            return None
        return self._hint(f"read {self.tokens_read:,} tokens of at least {self.fewest_tokens:,}")

    def hint_by_context(self, context: int) -> Hint | None:
        """A message that is cut fills the context exactly."""
        if self.tokens_read < context and self.fewest_tokens * _MARGIN <= context:
            return None
        return self._hint(f"has a context of only {context:,} tokens")

    def _hint(self, evidence: str) -> Hint:
        size = ollama_context.AGENT_CONTEXT
        while size < 2 * max(self.fewest_tokens, self.tokens_read):
            size *= 2
        symptom = (
            f"answered from a prompt that Ollama had cut: it {evidence}."
            f" If the model itself allows more, start Ollama with OLLAMA_CONTEXT_LENGTH={size}"
        )
        settings = ollama_context.settings_for(size)
        return Hint(CUT_PROMPT, symptom, scope=scope_of(self.attempt), settings=settings)
