"""How two images were found to be copies."""

from typing import NamedTuple


class Match(NamedTuple):
    mismatch: float
    """The worst difference, as a share of what resizing and compression could cause."""
    edits: tuple[str, ...] = ()
    shares: tuple[float, float] = (1.0, 1.0)
    """How much of each picture the other shows."""
    is_confirmed: bool = True

    def reversed(self) -> "Match":
        return self._replace(shares=self.shares[::-1])


UNCONFIRMED = Match(1.0, is_confirmed=False)
