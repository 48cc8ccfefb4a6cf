"""Tells where in the config a setting goes, so that it holds for one model."""

import glob
from typing import NamedTuple

from proxy.core.text import jsonio

MAX_SHOWN_NAME = 200  # characters of a client's model name in a message


class ConfigScope(NamedTuple):
    """The place in the config for one model's settings."""

    model: str = ""
    glob: str = ""  # of the `per_model` table that the model already has

    @property
    def table(self) -> str:
        if self.glob:
            return f"the table per_model.{jsonio.write_text(self.glob)}"
        return "the upstream's table"

    def line(self, setting: str) -> str:
        """How the setting reads in that table."""
        if self.glob or not self.model:
            return setting
        return f"per_model.{jsonio.write_text(glob.escape(self.model))}.{setting}"
