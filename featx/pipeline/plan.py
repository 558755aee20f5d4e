"""The stages of one run, each with its options."""

from dataclasses import dataclass, field
from typing import Any

Options = dict[str, Any]


@dataclass
class Plan:
    title: str | None = None
    train: dict[str, Options] = field(default_factory=dict)
    """By name, as is `extract`."""
    compare: Options | None = None
    extract: dict[str, Options] = field(default_factory=dict)
    index: Options | None = None
    fit: Options | None = None
    evaluate: Options | None = None
    split: Options | None = None
    from_file: bool = False

    def with_sources(self) -> list[Options]:
        """The stages that read images, in order."""
        return [*self.train.values(), *filter(None, [self.compare]), *self.extract.values()]
