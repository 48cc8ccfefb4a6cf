"""Prints docs/mends.md. Each example on it is run through the real mend."""

import inspect
import re
from pathlib import Path
from string import Template

from proxy.core.mends import MENDS
from proxy.core.mends.base import Mend
from proxy.core.mends.mender import Mender
from proxy.core.mends.modes import MendMode
from proxy.core.model.failure import Failure
from proxy.core.model.request import ChatRequest
from proxy.core.text import jsonio

_TEMPLATE = Path(__file__).with_suffix(".md")
_PARAGRAPH_LABEL = re.compile(r"^(Refusal|Gives up):", re.MULTILINE)


def page() -> str:
    ahead = []
    forgotten = []
    for name, mend in MENDS.items():
        if mend.keeps_meaning(mend.example.request, ()):
            ahead.append(f"`{name}`")
        if not mend.is_remembered:
            forgotten.append(f"`{name}`")
    template = Template(_TEMPLATE.read_text(encoding="utf-8"))
    return template.substitute(
        ahead=", ".join(ahead),
        forgotten=", ".join(forgotten),
        mends="\n\n".join(map(_section, MENDS.values())),
    )


def _section(mend: Mend) -> str:
    docstring = inspect.cleandoc(mend.__doc__ or "")
    *body, caveat = _PARAGRAPH_LABEL.sub(r"**\1:**", docstring).split("\n\n")
    return "\n\n".join([f"### {mend.name}", *body, _example(mend), caveat])


def _example(mend: Mend) -> str:
    mender = Mender(ChatRequest(mend.example.request), {mend.name: MendMode.ON_REFUSAL}, {})
    if not mender.mend_for(Failure(mend.example.refusal, None)):
        raise SystemExit(f"the example of {mend.name} does not show it at work")
    before = jsonio.write_text(mend.example.request)
    after = jsonio.write_text(mender.request.body)
    return f"```\nbefore   {before}\nafter    {after}\n```"


if __name__ == "__main__":
    print(page(), end="")
