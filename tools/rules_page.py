"""Prints docs/rules.md. Each example on it is run through the real rules."""

from pathlib import Path
from string import Template

from proxy.commands.manual import rule_page, table_row
from proxy.core.mends import MENDS
from proxy.core.mends.base import Mend
from proxy.core.rules import RULES
from proxy.core.rules.base import Rule
from proxy.core.rules.formats import FAMILY_SHAPES, FORMATS, NAMED_FORMATS, ORDINARY_OPENERS
from proxy.core.servers.profiles import PROFILES

_TEMPLATE = Path(__file__).with_suffix(".md")


def page() -> str:
    defaults_first = sorted(RULES.values(), key=lambda rule: not rule.default)
    profile_rows = [table_row(f"`{name}`", profile.summary) for name, profile in PROFILES.items()]
    template = Template(_TEMPLATE.read_text(encoding="utf-8"))
    return template.substitute(
        symptoms="\n".join(map(_symptom_row, defaults_first)),
        refusals="\n".join(map(_refusal_row, MENDS.values())),
        profiles="\n".join(profile_rows),
        formats="\n".join(map(_format_row, FORMATS)),
        families="\n".join(map(_format_row, FAMILY_SHAPES)),
        rules="\n\n".join(map(rule_page, RULES.values())),
    )


def _symptom_row(rule: type[Rule]) -> str:
    if rule.default:
        setting = f"Nothing: [`{rule.name}`](#{rule.name}) is on"
    elif rule.example.options:
        setting = f"[`rules.{rule.name}`](#{rule.name}), with your own texts"
    else:
        setting = f"[`rules.{rule.name} = true`](#{rule.name})"
    return table_row(rule.paragraph("Symptom:"), setting)


def _refusal_row(mend: Mend) -> str:
    symptom = f"An error: {mend.paragraph('Refusal:')}"
    setting = f"Nothing: [`{mend.name}`](mends.md#{mend.name}) mends the request"
    return table_row(symptom, setting)


def _format_row(name: str) -> str:
    call_format = NAMED_FORMATS[name]
    openers = sorted(call_format.openers, key=len)
    shown = []
    for opener in openers:
        ends_with_another = any(opener.endswith(other) for other in openers if other != opener)
        if ends_with_another:
            continue
        if opener in ORDINARY_OPENERS:
            shown.append(f"`{opener}` (at the start)")
        else:
            shown.append(f"`{opener}`")
    return table_row(f"`{name}`", call_format.families, ", ".join(shown))


if __name__ == "__main__":
    print(page(), end="")
