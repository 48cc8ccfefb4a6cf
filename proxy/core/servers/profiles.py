"""What is known about particular servers: for each, the settings that it needs and the sign that it is known by."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from proxy.core.mends import MENDS
from proxy.core.model.chunk import Chunk
from proxy.core.model.failure import Failure
from proxy.core.model.request import ChatRequest
from proxy.core.rules import RULES
from proxy.core.rules.base import Options
from proxy.core.servers.calls import Api
from proxy.core.text.jsonio import Json, as_object

RuleChoices = Mapping[str, bool | Json]  # off, on, or on with these options


_OVAI_REFUSALS = re.compile("missing comma in data URI|invalid thinking model")
_ABOUT_CALLS = re.compile("function.(call|response).(turn|parts|name)", re.IGNORECASE)


@dataclass(frozen=True)
class Settings:
    api: Api = "openai"
    rules: RuleChoices = field(default_factory=dict)
    for_ovai: bool = False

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


def _opens_as_localai(opening: Opening) -> bool:
    chunk, usage = opening.chunk, as_object(opening.chunk.body.get("usage"))
    has_zero_usage = usage.get("prompt_tokens") == usage.get("completion_tokens") == 0
    return has_zero_usage and chunk.finish is None and chunk.delta.get("content", "") is None


def is_lost_on_ovai(opening: Opening) -> bool:
    """Whether a reply of OVAI's /v1 is sure to be wrong. That route drops the calls from the conversation."""
    chunk, request = opening.chunk, opening.request
    opens_empty = request.stream and not chunk.has_payload and not chunk.finish
    return request.has_calls or (
        opens_empty and not request.tools
    )  # with tools, a healthy stream opens so too


def is_refused_by_ovai(failure: Failure, request: ChatRequest) -> bool:
    """Whether this is how its /v1 fails on a request that its /api/chat takes."""
    if failure.status != 400 or failure.code or failure.members:  # its errors are bare strings
        return False
    may_be_gemini = request.model.startswith("gemini") or _ABOUT_CALLS.search(failure.message)
    return bool(_OVAI_REFUSALS.search(failure.message) or (may_be_gemini and request.has_calls))


def _ovai(request: ChatRequest) -> Settings:
    if not (request.stream or request.has_calls or request.has_images):
        return Settings()
    return Settings(
        "ollama",
        {"final_replay": {"leftovers": True}, "split_content": {"every": True}},
        for_ovai=True,
    )


def _granite(request: ChatRequest) -> Settings:
    think_tags = {"keep": True} if request.body.get("reasoning_format") == "none" else True
    return Settings(
        "openai-unstreamed" if request.tools else "llamacpp-raw", {"think_tags": think_tags}
    )


PROFILES = {
    "auto": Profile(
        "Takes localai, llamacpp or ovai on that server's sign, and learns which models double their first token.",
        lambda _: Settings(),
    ),
    "localai": Profile(
        "Drops the doubled first token, and text that is sent again with a tool call.",
        lambda _: Settings(rules={"first_token_echo": True, "final_replay": True}),
        _opens_as_localai,
    ),
    "llamacpp": Profile(
        "Splits lumps with the server's own tokenizer.",
        lambda _: Settings(rules={"split_content": {"tokenizer": "upstream"}}),
        lambda opening: opening.server.startswith("llama.cpp"),
    ),
    "ovai": Profile(
        "Asks through /api/chat with think: null, drops what comes twice, and splits every lump.",
        _ovai,
        lambda opening: opening.chunk.is_from_ovai,
    ),
    "granite": Profile(
        "Goes around llama.cpp's Granite parser, so that the answer really streams.", _granite
    ),
    "ollama": Profile("Asks through /api/chat.", lambda _: Settings("ollama")),
    "off": Profile(
        "Bytes pass through, unless you turn a rule or a mend on.",
        lambda _: Settings(rules=dict.fromkeys(RULES, False)),
    ),
}


@dataclass(frozen=True)
class Policy:
    """What the user set for an upstream. It beats the profile, which beats the defaults."""

    profile: str = "auto"
    api: Api | None = None
    rules: RuleChoices = field(default_factory=dict)
    mends: bool | Mapping[str, bool] = field(default_factory=dict)

    @cached_property
    def repairs_nothing(self) -> bool:
        has_rules = any(on is not False for on in self.rules.values())
        return (
            self.profile == "off"
            and self.api in (None, "openai")
            and not has_rules
            and not self.allowed_mends
        )

    @cached_property
    def allowed_mends(self) -> dict[str, bool | None]:
        """True from the first request, and None after a refusal."""
        if isinstance(self.mends, bool):
            return dict.fromkeys(MENDS if self.mends else ())
        choices = {
            name: self.mends.get(name, False if self.profile == "off" else None) for name in MENDS
        }
        return {name: choice for name, choice in choices.items() if choice is not False}

    def settings(self, request: ChatRequest, recognised: str | None = None) -> Settings:
        base = PROFILES[recognised or self.profile].settings(request)
        rules = dict(base.rules)
        for name, choice in self.rules.items():
            rules[name] = choice is not False and (
                as_object(rules.get(name)) | as_object(choice) or True
            )
        rules.setdefault("first_token_echo", self.profile == "auto" and {"learn": True})
        if rules.get("text_tool_calls") is False:
            rules.setdefault("harmony", {"calls": "never"})
        return Settings(self.api or base.api, rules, base.for_ovai)


def select_rules(choices: RuleChoices) -> dict[str, Options]:
    """The rules that are on, in their order, each with its options."""
    return {
        name: msgspec.convert(choice, rule.Options) if isinstance(choice, dict) else rule.Options()
        for name, rule in RULES.items()
        if (choice := choices.get(name, rule.default and (rule.default_options or True)))
        is not False
    }


def recognise(opening: Opening) -> str | None:
    return next((name for name, profile in PROFILES.items() if profile.sign(opening)), None)
