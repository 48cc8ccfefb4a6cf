"""What the doctor reports: the faults that it found, their cures, and what it could not tell."""

import enum
from dataclasses import dataclass, field

from proxy.config.writing import toml_lines
from proxy.core.text.jsonio import Json


@dataclass(frozen=True)
class Cure:
    """What an upstream's table needs against one fault."""

    settings: Json | None  # None if nothing helps

    @property
    def is_possible(self) -> bool:
        return self.settings is not None

    @property
    def kind(self) -> str:
        if self.settings is None:
            return "none"
        if self.settings:
            return "setting"
        return "default"

    @property
    def text(self) -> str:
        if self.settings is None:
            return "cannot be repaired by a proxy"
        if self.settings:
            return ", ".join(toml_lines(self.settings))
        return "already repaired by default"


NO_CURE = Cure(None)
CURED_BY_DEFAULT = Cure({})
ASK_UNSTREAMED = Cure({"api": "openai-unstreamed"})


class Verdict(enum.Enum):
    """What the probes showed through the cure. The value is `cured` in the JSON report."""

    NOT_CHECKED = None
    CURED = True
    NOT_CURED = False


@dataclass
class Finding:
    """A fault that a probe has shown, with its evidence and its cure."""

    fault: str  # the name of the rule or mend that found it, if one did
    symptom: str
    probe: str
    evidence: list[str]
    cure: Cure
    verdict: Verdict = Verdict.NOT_CHECKED


@dataclass
class Diagnosis:
    """The findings of a round, and what it could not tell."""

    findings: dict[str, Finding] = field(default_factory=dict)  # by fault
    # What healthy servers do too, and the proxy sees to by default: names of rules and mends.
    routine: set[str] = field(default_factory=set)
    could_not_tell: list[str] = field(default_factory=list)
    # Those lines of `could_not_tell` that keep the server from being called healthy.
    unanswered: list[str] = field(default_factory=list)

    def add(self, fault: str, symptom: str, probe: str, evidence: list[str], cure: Cure) -> None:
        """Of several findings of one fault, the first is kept."""
        if fault not in self.findings:
            plain_symptom = symptom.replace("`", "")
            self.findings[fault] = Finding(fault, plain_symptom, probe, evidence, cure)

    def add_unknown(self, topic: str, reason: str) -> None:
        self.could_not_tell.append(f"{topic}: {reason}")

    def add_unanswered(self, topic: str, reason: str) -> None:
        self.add_unknown(topic, reason)
        self.unanswered.append(self.could_not_tell[-1])

    @property
    def settings(self) -> Json:
        """The smallest table for an upstream that has every cure."""
        table: Json = {}
        rules: Json = {}
        for finding in self.findings.values():
            settings = finding.cure.settings
            if settings:
                table.update(settings)
                rules.update(settings.get("rules", {}))
        if rules:
            table["rules"] = rules
        return table
