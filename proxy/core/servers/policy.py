"""What the user has set for an upstream. It beats the profile, which beats the defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

from proxy.core.mends import MENDS
from proxy.core.mends.modes import MendMode, MendModes
from proxy.core.model.request import ChatRequest
from proxy.core.model.upstream_call import ServerApi
from proxy.core.rules.selection import OFF, ON, RuleSetting, RuleSettings
from proxy.core.servers.profiles import PROFILES, Settings

# Whether a client API is served from chat completions, or by the server's own route for it.
BridgeMode = Literal["auto", "bridge", "native"]


@dataclass(frozen=True)
class Policy:
    """An upstream's choices of profile, API, rules, mends and bridges."""

    profile: str = "auto"
    api: ServerApi | None = None
    rules: RuleSettings = field(default_factory=dict)
    mends: MendModes = field(default_factory=dict)
    bridge_modes: Mapping[str, BridgeMode] = field(default_factory=dict)  # by client API

    @cached_property
    def repairs_nothing(self) -> bool:
        if self.profile != "off" or self.api not in (None, "openai"):
            return False
        has_rules = any(setting.enabled for setting in self.rules.values())
        return not has_rules and not self.allowed_mends

    @cached_property
    def allowed_mends(self) -> MendModes:
        """Every mend that is not off, in their order."""
        modes = {name: self.mends.get(name, self._default_mode(name)) for name in MENDS}
        return {name: mode for name, mode in modes.items() if mode is not MendMode.OFF}

    def with_rules(self, rules: RuleSettings) -> Self:
        return replace(self, rules={**self.rules, **rules})

    def bridge_mode(self, client_api: str) -> BridgeMode:
        """It is "auto" only if the config leaves the choice to what the server says."""
        mode = self.bridge_modes.get(client_api, "auto")
        if mode != "auto":
            return mode
        if self.profile == "off":
            return "native"
        if PROFILES[self.profile].needs_bridge or self.api in ("ollama", "llamacpp-raw"):
            return "bridge"
        return "auto"

    def settings(self, request: ChatRequest, recognised: str | None = None) -> Settings:
        """`recognised` is the profile that `auto` has taken."""
        inherited = PROFILES[recognised or self.profile].settings(request)
        rules = dict(inherited.rules)
        for name, setting in self.rules.items():
            rules[name] = rules.get(name, ON).overridden_by(setting)
        if self.profile == "auto":
            rules.setdefault("first_token_echo", RuleSetting(options={"learn": True}))
        else:
            rules.setdefault("first_token_echo", OFF)
        if rules.get("text_tool_calls") == OFF:
            rules.setdefault("harmony", RuleSetting(options={"calls": "never"}))
        return Settings(self.api or inherited.api, rules, inherited.for_ovai)

    def _default_mode(self, mend: str) -> MendMode:
        lacks_its_rule = self.rules.get(MENDS[mend].needs_rule) == OFF
        if self.profile == "off" or lacks_its_rule:
            return MendMode.OFF
        return MendMode.ON_REFUSAL
