"""What the doctor reports."""

from dataclasses import dataclass, field

from proxy.config.writing import toml_lines
from proxy.core.text.jsonio import Json


@dataclass
class Finding:
    fault: str  # a rule's name, where a rule found it
    symptom: str
    probe: str
    evidence: list[str]
    settings: Json | None = field(
        default_factory=dict
    )  # empty: the defaults repair it. None: nothing does.
    cured: bool | None = None  # None until the probes have run through the config

    @property
    def cure_kind(self) -> str:
        return "none" if self.settings is None else "setting" if self.settings else "default"

    @property
    def cure(self) -> str:
        if self.settings is None:
            return "cannot be repaired by a proxy"
        return ", ".join(toml_lines(self.settings)) or "already repaired by default"


@dataclass
class Diagnosis:
    findings: dict[str, Finding] = field(default_factory=dict)
    could_not_tell: list[str] = field(default_factory=list)
    unanswered: list[str] = field(
        default_factory=list
    )  # those of `could_not_tell` that rule out "healthy"

    def add(self, finding: Finding) -> None:
        self.findings.setdefault(finding.fault, finding)

    @property
    def settings(self) -> Json:
        """The smallest table for an upstream that has every cure."""
        merged: Json = {}
        rules: Json = {}
        for finding in self.findings.values():
            merged |= finding.settings or {}
            rules |= (finding.settings or {}).get("rules", {})
        return merged | {"rules": rules} if rules else merged
