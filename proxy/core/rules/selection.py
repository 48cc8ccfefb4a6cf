"""Which rules run, and with which options."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self, TypeAlias

import msgspec

from proxy.core.rules import RULES
from proxy.core.rules.base import Options
from proxy.core.text.jsonio import Json


@dataclass(frozen=True)
class RuleSetting:
    """What a config, a flag or a profile says of one rule."""

    enabled: bool = True
    options: Json = field(default_factory=dict)

    @classmethod
    def from_config(cls, value: bool | Json) -> Self:
        """In a config it is `true`, `false`, or a table of options, which turns the rule on."""
        if isinstance(value, dict):
            return cls(options=value)
        return cls(enabled=value)

    def to_config(self) -> bool | Json:
        if self.enabled and self.options:
            return self.options
        return self.enabled

    def overridden_by(self, other: "RuleSetting") -> "RuleSetting":
        """Turning a rule on keeps its options."""
        if not other.enabled:
            return other
        return RuleSetting(options=self.options | other.options)


ON = RuleSetting(enabled=True)
OFF = RuleSetting(enabled=False)

RuleSettings: TypeAlias = Mapping[str, RuleSetting]
Selection: TypeAlias = Mapping[str, Options]


def rules_from_config(table: Mapping[str, bool | Json]) -> dict[str, RuleSetting]:
    return {name: RuleSetting.from_config(value) for name, value in table.items()}


def rules_to_config(settings: RuleSettings) -> Json:
    return {name: setting.to_config() for name, setting in settings.items()}


def select_rules(settings: RuleSettings) -> Selection:
    """The rules that are on, in their order, each with its options."""
    selection = {}
    for name, rule in RULES.items():
        setting = settings.get(name)
        if setting is None and rule.default:
            selection[name] = msgspec.convert(rule.default_options, rule.Options)
        elif setting is not None and setting.enabled:
            selection[name] = msgspec.convert(setting.options, rule.Options)
    return selection
