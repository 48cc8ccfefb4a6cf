"""The servers that ssefix can tell apart. `servers/recognition.py` has their signs."""

import enum


class ServerKind(enum.Enum):
    UNKNOWN = "a server of unknown make"
    LLAMACPP = "llama.cpp"
    LOCALAI = "LocalAI"
    OLLAMA = "Ollama"
    OVAI = "OVAI"
