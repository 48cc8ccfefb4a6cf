"""What the core knows of an upstream."""

import glob
from collections.abc import Mapping
from dataclasses import dataclass, field

from proxy.core.model.request import Rewrite
from proxy.core.servers.profiles import Policy
from proxy.core.text import jsonio
from proxy.core.text.secrets import Secrets


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    address: str  # for messages, so without keys
    policy: Policy
    idle_timeout_seconds: float = float("inf")
    secrets: Secrets = field(default_factory=Secrets)  # the keys that the proxy adds to a request
    rewrite: Rewrite = field(default_factory=Rewrite)
    aliases: Mapping[str, str] = field(default_factory=dict)
    glob: str = ""  # of the `per_model` table that these settings come from

    def __str__(self) -> str:
        return f"upstream {self.name!r} ({self.address})"

    def real_name(self, model: str) -> str:
        return self.aliases.get(model, model)

    def setting_for(self, model: str, line: str) -> str:
        """For advice: where a config line goes, and how it reads there, to hold for this model."""
        if self.glob:
            return f"the table per_model.{jsonio.write_text(self.glob)}: {line}"
        if model:
            return f"the upstream's table: per_model.{jsonio.write_text(glob.escape(model))}.{line}"
        return f"the upstream's table: {line}"
