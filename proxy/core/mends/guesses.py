"""The order in which mends are guessed, for a refusal whose words lead to none.

The first guess has all the mends that only spell the request differently. Each later one keeps the
earlier mends, and adds the least harmful of the others that changes the request.
"""

import math
from collections.abc import Collection

from proxy.core.mends import MENDS
from proxy.core.mends.base import Details
from proxy.core.mends.mended import would_change
from proxy.core.text.jsonio import Json


class Guesses:
    """The mends that are still to be guessed for one request, each with its details."""

    def __init__(self, allowed: Collection[str]) -> None:
        self._first: dict[str, Details] = {}
        self._later: dict[str, Details] = {}
        for mend in sorted(MENDS.values(), key=lambda mend: mend.loss):
            if mend.name not in allowed or not mend.loss.may_be_guessed:
                continue
            if mend.guessed_details is None:
                continue
            if mend.loss.is_in_first_guess:
                self._first[mend.name] = mend.guessed_details
            else:
                self._later[mend.name] = mend.guessed_details

    def take(self, refused: Json, tries_left: int) -> dict[str, Details]:
        """The mends to add next, or none if there is no other guess.

        Those that change nothing yet are among them, since a later mend may give them work.
        """
        taken = self._first
        self._first = {}
        if tries_left <= 1:
            return taken | self._take_later(len(self._later))
        if taken:
            return taken

        positions = self._positions_with_work(refused)
        if not positions:
            return {}
        # With more mends than tries, the least harmful ones share a try.
        count = math.ceil(len(positions) / tries_left)
        return self._take_later(positions[count - 1] + 1)

    def _positions_with_work(self, body: Json) -> list[int]:
        positions = []
        for position, (name, details) in enumerate(self._later.items()):
            if would_change(name, body, details):
                positions.append(position)
        return positions

    def _take_later(self, count: int) -> dict[str, Details]:
        names = list(self._later)[:count]
        return {name: self._later.pop(name) for name in names}
