"""Prints docs/mends.md. Each example on it is run through the real mend."""

from pathlib import Path
from string import Template

from proxy.commands.manual import mend_page
from proxy.core.mends import MENDS
from proxy.core.mends.loss import Loss

_TEMPLATE = Path(__file__).with_suffix(".md")


def page() -> str:
    template = Template(_TEMPLATE.read_text(encoding="utf-8"))
    by_loss = sorted(MENDS.values(), key=lambda mend: mend.loss)
    return template.substitute(
        losses="\n".join(map(_row, Loss)),
        mends="\n\n".join(map(mend_page, by_loss)),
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


if __name__ == "__main__":
    print(page(), end="")
