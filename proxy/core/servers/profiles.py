"""What particular servers need: for each, the API to ask it through and the rules to run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from proxy.core.model.request import ChatRequest
from proxy.core.model.server_kind import ServerKind
from proxy.core.model.upstream_call import ServerApi
from proxy.core.rules import RULES
from proxy.core.rules.selection import OFF, ON, RuleSetting, RuleSettings, Selection, select_rules


@dataclass(frozen=True)
class Settings:
    """How one request is asked, and how its reply is repaired."""

    api: ServerApi = "openai"
    rules: RuleSettings = field(default_factory=dict)
    for_ovai: bool = False  # OVAI's /api/chat needs more care than Ollama's

    @cached_property
    def selection(self) -> Selection:
        return select_rules(self.rules)


@dataclass(frozen=True)
class Profile:
    """The settings that one kind of server needs, which may depend on the request."""

    summary: str
    settings: Callable[[ChatRequest], Settings]
    needs_bridge: bool = False  # the server's own routes for other client APIs break clients


def _localai(request: ChatRequest) -> Settings:
    return Settings(rules={"first_token_echo": ON, "final_replay": ON})


def _llamacpp(request: ChatRequest) -> Settings:
    return Settings(rules={"split_content": RuleSetting(options={"tokenizer": "upstream"})})


def _ovai(request: ChatRequest) -> Settings:
    if not (request.stream or request.has_calls or request.has_images):
        return Settings()
    rules = {
        "final_replay": RuleSetting(options={"leftovers": True}),
        "split_content": RuleSetting(options={"every": True}),
    }
    return Settings("ollama", rules, for_ovai=True)


def _granite(request: ChatRequest) -> Settings:
    think_tags = ON
    if request.body.get("reasoning_format") == "none":
        think_tags = RuleSetting(options={"keep": True})
    if request.tools:
        return Settings("openai-unstreamed", {"think_tags": think_tags})
    return Settings("llamacpp-raw", {"think_tags": think_tags})


PROFILES = {
    "auto": Profile(
        "Takes localai, llamacpp or ovai on recognising that server, and learns which models"
        " double their first token.",
        lambda _: Settings(),
    ),
    "localai": Profile(
        "Drops the doubled first token, and text that is sent again with a tool call.", _localai
    ),
    "llamacpp": Profile(
        "Splits large deltas with the server's own tokenizer.", _llamacpp, needs_bridge=True
    ),
    "ovai": Profile(
        "Asks through /api/chat with think: null, drops what comes twice, and splits every large"
        " delta.",
        _ovai,
        needs_bridge=True,
    ),
    "granite": Profile(
        "Goes around llama.cpp's Granite parser, so that the answer really streams.",
        _granite,
        needs_bridge=True,
    ),
    "ollama": Profile("Asks through /api/chat.", lambda _: Settings("ollama"), needs_bridge=True),
    "off": Profile(
        "Bytes pass through, unless you turn a rule or a mend on.",
        lambda _: Settings(rules=dict.fromkeys(RULES, OFF)),
    ),
}

# The profile that `auto` takes once it knows the server.
PROFILE_OF_SERVER = {
    ServerKind.LOCALAI: "localai",
    ServerKind.LLAMACPP: "llamacpp",
    ServerKind.OVAI: "ovai",
}
