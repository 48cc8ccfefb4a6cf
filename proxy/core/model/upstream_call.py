"""An HTTP request that the core wants sent to an upstream."""

import enum
from typing import Literal, NamedTuple

ServerApi = Literal["openai", "openai-unstreamed", "ollama", "llamacpp-raw"]

CHAT_PATH = "/v1/chat/completions"


class Purpose(enum.Enum):
    """What the reply to a call is wanted for."""

    ANSWER = enum.auto()  # it passes the rules
    PROMPT = enum.auto()  # it is llama.cpp's prompt, which the next call needs
    LOOKUP = enum.auto()  # it may show which server this is
    FORWARD = enum.auto()  # the call is the client's own request, and the reply goes back as it is
    TOKENIZE = enum.auto()  # it shows where a large delta is to be split


class UpstreamCall(NamedTuple):
    path: str | None  # None stands for the chat route, as the client spelled it
    body: bytes
    purpose: Purpose = Purpose.ANSWER
