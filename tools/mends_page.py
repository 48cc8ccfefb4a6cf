"""Prints docs/mends.md. Each example on it is run through the real mend."""

import inspect
import re
from pathlib import Path
from string import Template

from proxy.core.mends import MENDS
from proxy.core.mends.base import Mend
from proxy.core.mends.loss import Loss
from proxy.core.mends.mender import Mender
from proxy.core.mends.modes import MendMode
from proxy.core.model.failure import Failure
from proxy.core.model.request import ChatRequest
from proxy.core.text import jsonio

_TEMPLATE = Path(__file__).with_suffix(".md")
_PARAGRAPH_LABEL = re.compile(r"^(Refusal|Gives up):", re.MULTILINE)


def page() -> str:
    template = Template(_TEMPLATE.read_text(encoding="utf-8"))
    by_loss = sorted(MENDS.values(), key=lambda mend: mend.loss)
    return template.substitute(
        losses="\n".join(map(_row, Loss)),
        mends="\n\n".join(map(_section, by_loss)),
    )


def _row(loss: Loss) -> str:
    links = [f"[`{name}`](#{name})" for name, mend in MENDS.items() if mend.loss is loss]
    return f"| {loss.summary} | {', '.join(links)} | {_when_guessed(loss)} | {_if_learnt(loss)} |"


def _when_guessed(loss: Loss) -> str:
    if loss.is_in_first_guess:
        return "First, all at once"
    if loss.may_be_guessed:
        return "One more each time"
    return "Never"


def _if_learnt(loss: Loss) -> str:
    if loss.may_run_ahead:
        return "Runs ahead"
    if loss.may_be_remembered:
        return "Waits"
    return "Is not kept"


def _section(mend: Mend) -> str:
    docstring = inspect.cleandoc(mend.__doc__ or "")
    *body, caveat = _PARAGRAPH_LABEL.sub(r"**\1:**", docstring).split("\n\n")
    return "\n\n".join([f"### {mend.name}", *body, _example(mend), caveat])


def _example(mend: Mend) -> str:
    mender = Mender(ChatRequest(mend.example.request), {mend.name: MendMode.ON_REFUSAL}, {})
    refusal = Failure(mend.example.refusal, None, 400)
    has_mended = mender.mend_for(refusal) if refusal.message else mender.guess()
    if not has_mended:
        raise SystemExit(f"the example of {mend.name} does not show it at work")
    before = jsonio.write_text(mend.example.request)
    after = jsonio.write_text(mender.request.body)
    return f"```\nbefore   {before}\nafter    {after}\n```"


if __name__ == "__main__":
    print(page(), end="")
