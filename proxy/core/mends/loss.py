"""How much a mend gives up. That one value decides when it is tried, and whether it is kept."""

import enum


class Loss(enum.IntEnum):
    """From the least to the most, which is the order of guesses."""

    NOTHING = enum.auto()
    SPELLING = enum.auto()
    PLACE = enum.auto()
    FILLER = enum.auto()
    EXTRAS = enum.auto()
    ALTERNATIVES = enum.auto()
    SYSTEM_ROLE = enum.auto()
    THOUGHTS_FORM = enum.auto()
    TURNS_FORM = enum.auto()
    THOUGHTS = enum.auto()
    FEATURE = enum.auto()
    SETTING = enum.auto()

    @property
    def summary(self) -> str:
        return _SUMMARIES[self]

    @property
    def may_run_ahead(self) -> bool:
        """What was learnt may come from another client's mistake, so it must not matter."""
        return self is Loss.NOTHING

    @property
    def is_in_first_guess(self) -> bool:
        return self <= Loss.SPELLING

    @property
    def may_be_guessed(self) -> bool:
        return self <= Loss.TURNS_FORM

    @property
    def may_be_remembered(self) -> bool:
        return self <= Loss.THOUGHTS


_SUMMARIES = {
    Loss.NOTHING: "Nothing",
    Loss.SPELLING: "A boundary or a label",
    Loss.PLACE: "A message's role or place",
    Loss.FILLER: "Fixed words are added",
    Loss.EXTRAS: "A check or a report by the server",
    Loss.ALTERNATIVES: "Some of the values that a tool takes",
    Loss.SYSTEM_ROLE: "The system role",
    Loss.THOUGHTS_FORM: "The form of earlier thoughts",
    Loss.TURNS_FORM: "The form of earlier turns, or of the tools",
    Loss.THOUGHTS: "Earlier thoughts",
    Loss.FEATURE: "A feature, for which the prompt or the proxy stands in",
    Loss.SETTING: "A setting of the client's",
}
