"""A store's classes as words, for a model that takes them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from featx.analysis.snapshot import Snapshot
from featx.arrays import unit_length
from featx.console import counted, note
from featx.errors import FeatxError, command, option, some
from featx.extraction.texts import cached_text_vectors, require_words, words_in
from featx.fewshot.class_texts import Texts
from featx.labelling.class_names import Descriptions, Names, class_descriptions
from featx.models.spec import FeatureSpec

PROMPT = "a photo of {}."
_NUMBERING = re.compile(r"^(n\d{8}[-_ ]|\d{3}\.)(?=[^\W\d])")  # as in 001.Black_footed_Albatross
_CODE = re.compile(r"(class|label|category|cluster|group|type|folder|id)?[\s_]*\d+|_", re.I)
_WORD = re.compile(r"[^\W\d]{2}|[^\x00-\x7f]")
_WORD_BREAK = re.compile(r"[-_/]+|(?<=[a-z]{2})(?=[A-Z])")
_WHOLE_CAPTION = re.compile(r"\b(photo\w*|picture|image|drawing|scan|view) of\b", re.I)


@dataclass(frozen=True)
class Naming:
    """What the `names` option asks for."""

    is_on: bool
    given: Descriptions | None = None
    """None for the labels' own names."""

    @classmethod
    def of(cls, names: "Names | bool | None") -> "Naming":
        if names is None or isinstance(names, bool):
            return cls(names is not False)
        return cls(True, class_descriptions(names))

    def check(self, spec: FeatureSpec, *, without_labels: bool) -> None:
        if self.given or without_labels:
            require_words(spec, option("names") if self.given else option("shots", 0))
        if without_labels and not self.is_on:
            raise FeatxError(f"With {option('shots', 0)}, the names cannot be left out too.")

    def over(self, snapshot: Snapshot) -> tuple["Naming", Snapshot]:
        """Given names take the labels' spelling, and images of other classes lose their labels."""
        if self.given is None:
            return self, snapshot
        images = snapshot.images
        present = set(images.labels) - {""}
        spelling = {_key(label): label for label in sorted(present - set(self.given))}
        given: Descriptions = {}
        for name, descriptions in self.given.items():
            label = name if name in present else spelling.pop(_key(name), name)
            given[label] = descriptions
        _require_distinct(given, present)
        is_named = np.isin(images.labels, [*given, ""])
        if is_named.all():
            return Naming(True, given), snapshot
        note(
            f"{counted(int((~is_named).sum()), 'image')} taken as unlabelled, for a class that is "
            f"not among the names: {some(sorted(present - set(given)))}."
        )
        labels = dict(zip(images.paths[is_named], images.labels[is_named], strict=True))
        return Naming(True, given), snapshot.with_labels(labels)

    def texts(
        self, spec: FeatureSpec, classes: Iterable[str], *, needed: bool = False
    ) -> Texts | None:
        """None where names play no part."""
        if not (self.is_on and spec.takes_words):
            return None
        described = [_described(name, (self.given or {}).get(name, [])) for name in classes]
        prompts = [list(map(_prompt, texts)) for texts in described]
        try:
            vectors = cached_text_vectors(spec, [text for texts in prompts for text in texts])
        except FeatxError as error:
            message = (
                f"{error}\nGive any other weights to {command('extract')}: the store keeps them."
            )
            if needed or self.given:
                raise FeatxError(message) from None
            note(f"The class names are left out, as the model is out of reach. {message}")
            return None
        starts = np.cumsum([0, *map(len, prompts[:-1])])
        is_telling = [any(_WORD.search(_CODE.sub(" ", one)) for one in own) for own in described]
        return Texts(unit_length(np.add.reduceat(vectors, starts)), np.array(is_telling))


def in_words(name: str) -> str:
    """`AnnualCrop` and `annual_crop` are both "annual crop"."""
    return " ".join(_WORD_BREAK.sub(" ", _NUMBERING.sub("", name)).lower().split())


def _described(name: str, descriptions: list[str]) -> list[str]:
    """Among descriptions, "" stands for the name itself."""
    return [text or in_words(name) for text in descriptions or [""]]


def _prompt(text: str) -> str:
    return text if _WHOLE_CAPTION.search(text) else PROMPT.format(text)


def _key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _require_distinct(given: Descriptions, labelled: set[str]) -> None:
    seen: dict[tuple[str, ...], str] = {}
    for name, descriptions in given.items():
        first = seen.setdefault(tuple(words_in(" ".join(_described(name, descriptions)))), name)
        if first != name and not {first, name} <= labelled:
            raise FeatxError(
                f"The classes {first!r} and {name!r} read the same to the model. Drop one, or "
                "give each a description of its own."
            )
