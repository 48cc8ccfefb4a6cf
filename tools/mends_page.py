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


def page() -> str:
    template = Template(Path(__file__).with_suffix(".md").read_text(encoding="utf-8"))
    ahead = [
        f"`{name}`" for name, mend in MENDS.items() if mend.keeps_meaning(mend.example.request, ())
    ]
    forgotten = [f"`{name}`" for name, mend in MENDS.items() if not mend.is_remembered]
    sections = map(_section, MENDS.values())
    return template.substitute(
        ahead=", ".join(ahead), forgotten=", ".join(forgotten), mends="\n\n".join(sections)
    )


def _section(mend: Mend) -> str:
    text = re.sub(
        r"^(Refusal|Gives up):",
        r"**\1:**",
        inspect.cleandoc(mend.__doc__ or ""),
        flags=re.MULTILINE,
    )
    *body, caveat = text.split("\n\n")
    mender = Mender(ChatRequest(mend.example.request), {mend.name: MendMode.ON_REFUSAL}, {})
    if not mender.mend_for(Failure(mend.example.refusal, None)):
        raise SystemExit(f"the example of {mend.name} does not show it at work")
    before, after = map(jsonio.write_text, (mend.example.request, mender.request.body))
    return "\n\n".join(
        [f"### {mend.name}", *body, f"```\nbefore   {before}\nafter    {after}\n```", caveat]
    )


if __name__ == "__main__":
    print(page(), end="")
