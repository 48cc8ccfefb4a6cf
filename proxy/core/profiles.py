"""What is known about particular servers: for each, the settings that it needs and the sign that it is known by."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from proxy.core.apis import Api
from proxy.core.chunk import Chunk
from proxy.core.jsonio import Json, as_object
from proxy.core.request import ChatRequest
from proxy.core.rules import RULES
from proxy.core.rules.base import Options

RuleChoices = Mapping[str, bool | Json]  # off, on, or on with these options


@dataclass(frozen=True)
class Settings:
    api: Api = "openai"
    rules: RuleChoices = field(default_factory=dict)
    unset_think: bool = False

    @property
    def selection(self) -> dict[str, Options]:
        return select_rules(self.rules)


@dataclass(frozen=True)
class Opening:
    """The start of a reply, by which `auto` knows a server."""

    request: ChatRequest
    server: str
    chunk: Chunk
    form: str  # see Reader.form


@dataclass(frozen=True)
class Profile:
    summary: str
    settings: Callable[[ChatRequest], Settings]
    sign: Callable[[Opening], bool] = lambda opening: False


def _has_zero_usage(opening: Opening) -> bool:
    usage = as_object(opening.chunk.body.get("usage"))
    return opening.chunk.finish is None and usage.get("prompt_tokens") == usage.get("completion_tokens") == 0


def is_gemini(chunk: Chunk) -> bool:
    return chunk.body.get("system_fingerprint") == "fp_gemini"


def _opens_empty_on_gemini(opening: Opening) -> bool:
    chunk, request = opening.chunk, opening.request
    # With tools, a healthy stream opens this way too.
    return is_gemini(chunk) and not chunk.has_payload and not chunk.finish and request.stream and not request.tools


def _ovai(request: ChatRequest) -> Settings:
    if not request.stream:
        return Settings()
    return Settings("ollama", {"split_content": {"every": True}}, unset_think=True)


def _granite(request: ChatRequest) -> Settings:
    return Settings("openai-unstreamed" if request.tools else "llamacpp-raw", {"think_tags": True})


PROFILES = {
    "auto": Profile("Takes localai, llamacpp or ovai when a reply shows that server's sign.", lambda _: Settings()),
    "localai": Profile(
        "Drops the doubled first token, and text that is sent again with a tool call.",
        lambda _: Settings(rules={"first_token_echo": True, "final_replay": True}),
        _has_zero_usage,
    ),
    "llamacpp": Profile(
        "Splits lumps with the server's own tokenizer.",
        lambda _: Settings(rules={"split_content": {"tokenizer": "upstream"}}),
        lambda opening: opening.server.startswith("llama.cpp"),
    ),
    "ovai": Profile(
        "Streams through /api/chat with think: null, and splits every lump.", _ovai, _opens_empty_on_gemini
    ),
    "granite": Profile("Goes around llama.cpp's Granite parser, so that the answer really streams.", _granite),
    "ollama": Profile("Asks through /api/chat.", lambda _: Settings("ollama")),
    "off": Profile(
        "Bytes pass through, unless you turn a rule on.", lambda _: Settings(rules=dict.fromkeys(RULES, False))
    ),
}


@dataclass(frozen=True)
class Policy:
    """What the user set for an upstream. It beats the profile, which beats the defaults."""

    profile: str = "auto"
    api: Api | None = None
    rules: RuleChoices = field(default_factory=dict)

    @cached_property
    def repairs_nothing(self) -> bool:
        return self.profile == "off" and self.api in (None, "openai") and all(on is False for on in self.rules.values())

    def settings(self, request: ChatRequest, recognised: str | None = None) -> Settings:
        base = PROFILES[recognised or self.profile].settings(request)
        rules = dict(base.rules)
        for name, choice in self.rules.items():
            rules[name] = choice is not False and (as_object(rules.get(name)) | as_object(choice) or True)
        return Settings(self.api or base.api, rules, base.unset_think)


def select_rules(choices: RuleChoices) -> dict[str, Options]:
    """The rules that are on, in their order, each with its options."""
    return {
        name: msgspec.convert(choice, rule.Options) if isinstance(choice, dict) else rule.Options()
        for name, rule in RULES.items()
        if (choice := choices.get(name, rule.default)) is not False
    }


def recognise(opening: Opening) -> str | None:
    return next((name for name, profile in PROFILES.items() if profile.sign(opening)), None)
