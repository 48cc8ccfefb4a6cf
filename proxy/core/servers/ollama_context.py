"""Ollama cuts a prompt that exceeds its context, and says nothing. These are the signs."""

import re
from collections.abc import Iterator

from proxy.core.model.request import ChatRequest
from proxy.core.model.usage import count_in
from proxy.core.text import jsonio
from proxy.core.text.jsonio import as_list, as_object, as_text

LOADED_MODELS_PATH = "/api/ps"
AGENT_CONTEXT = 32768  # tokens; an agent's first request alone can take 10,000

# No tokenizer in use has fewer tokens in a text than this has matches.
_WORD = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]{1,3}|[^\W_]{1,12}")
_STRIDE = 2**16  # one long search would keep other threads waiting
_MAX_COUNTED = 2**20  # beyond any context


def context_in(loaded_models: bytes, model: str) -> int | None:
    """From the body of /api/ps, just after the model has answered. None if it does not say."""
    body = as_object(jsonio.read_object(loaded_models.decode(errors="replace")))
    entries = list(map(as_object, as_list(body.get("models"))))
    names = (model.lower(), f"{model.lower()}:latest")
    for entry in entries:
        name = as_text(entry.get("name") or entry.get("model"))
        # A copy of a model runs under the name by which it was first loaded.
        if name.lower() in names or len(entries) == 1:
            return count_in(entry, "context_length") or None
    return None


def settings_for(context: int) -> tuple[str, ...]:
    """The config's lines for a context. A prompt that still does not fit is then refused."""
    return ('api = "ollama"', f"request.set.num_ctx = {context}", "request.set.truncate = false")


def fewest_tokens(request: ChatRequest) -> int:
    """The whole prompt has at least so many."""
    count = 0
    for text in _prompt_texts(request):
        for start in range(0, len(text), _STRIDE):
            count += len(_WORD.findall(text, start, start + _STRIDE))
            if count > _MAX_COUNTED:
                return count
    return count


def _prompt_texts(request: ChatRequest) -> Iterator[str]:
    """Without earlier reasoning, which templates leave out."""
    for message in map(as_object, as_list(request.body.get("messages"))):
        content = as_text(message.get("content"))
        if message.get("role") == "assistant":
            _, _, content = content.rpartition("</think>")
        yield content
        for part in as_list(message.get("content")):
            yield as_text(as_object(part).get("text"))
        for call in as_list(message.get("tool_calls")):
            yield as_text(as_object(as_object(call).get("function")).get("arguments"))
    for tool in as_list(request.body.get("tools")):
        yield as_text(as_object(as_object(tool).get("function")).get("description"))
