"""From `query`'s images and words to the vectors to search with."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from featx.arrays import Floats, blocks, unit_length
from featx.console import note
from featx.errors import FeatxError, option, some
from featx.extraction.inputs import all_read, name_of, vectors_like
from featx.files import PathLike
from featx.images.find import as_text, find_images
from featx.images.sources import as_list
from featx.images.unreadable import UnreadableImage
from featx.images.view import THUMBNAIL
from featx.store import Store

# The weights of all negative terms and of all words, where the positive images have 1 together.
# Cosines to words vary less than those to an image. Both are fitted on the development sets.
_AGAINST, _WORDS = 0.5, 1.7
_SAME_PICTURE = 0.9999


@dataclass(frozen=True)
class Term:
    """One image or one text."""

    name: str
    image: Any = None
    """A `str` is a path in the store. None for a text."""
    is_negative: bool = False

    @property
    def is_text(self) -> bool:
        return self.image is None


@dataclass(frozen=True)
class Query:
    name: str
    vector: Floats
    terms: list[Term]
    left_out: set[str] = field(default_factory=set)
    """The paths of the examples."""


def terms_of(store: Store, images: Any, texts: Any, *, is_negative: bool = False) -> list[Term]:
    given = [] if images is None else as_list(images)
    given = [image for item in given for image in _opened_if_folder(item)]
    if any(image is None for image in given):
        raise FeatxError("Cannot read None as an image.")
    terms = [
        Term(name_of(image, at), _located(store, image), is_negative)
        for at, image in enumerate(given)
    ]
    if texts := [texts] if isinstance(texts, str) else [] if texts is None else list(texts):
        from featx.extraction.texts import readable_text, require_words

        require_words(store.spec, option("not_text" if is_negative else "text"))
        terms += [Term(readable_text(text), None, is_negative) for text in texts]
    return terms


def separate(store: Store, terms: list[Term], weights: PathLike | None, device: str) -> list[Query]:
    pairs = zip(terms, _vectors(store, terms, weights, device), strict=True)
    return [Query(term.name, vector, [term]) for term, vector in pairs]


def combined(store: Store, terms: list[Term], weights: PathLike | None, device: str) -> Query:
    """The mean direction of the positive terms, less some of that of the negative ones."""
    stored = [_as_stored(store, term) for term in terms]
    vectors = unit_length(_vectors(store, stored, weights, device))
    is_text = np.array([term.is_text for term in terms])
    is_negative = np.array([term.is_negative for term in terms])
    vector = np.zeros_like(vectors[0])
    for negative, text in product((False, True), repeat=2):
        if (chosen := (is_negative == negative) & (is_text == text)).any():
            vector += vectors[chosen].mean(0) * (-_AGAINST) ** negative * _WORDS**text
    name = some((term.name for term in terms if not term.is_negative), 3, " + ")
    if is_negative.any():
        name += f", not {some((term.name for term in terms if term.is_negative), 3, ' + ')}"
    return Query(name, vector, terms, _paths_of(store, stored, vectors))


def _paths_of(store: Store, terms: list[Term], vectors: Floats) -> set[str]:
    """Those of the stored images that are these examples, byte for byte or by their vectors."""
    ids = [store.vector_id_of(term.image) or 0 for term in terms if isinstance(term.image, str)]
    in_memory = [not isinstance(term.image, str | Path | None) for term in terms]
    if any(in_memory):
        everything = store.vector_ids()
        for positions, block in blocks(store.vectors(everything)):
            cosines = (unit_length(block) @ vectors[in_memory].T).max(1)
            ids += everything[positions[cosines >= _SAME_PICTURE]].tolist()
    return {path for images in store.images_with(ids).values() for path, _ in images}


def _as_stored(store: Store, term: Term) -> Term:
    """A file whose bytes are in the store needs no network."""
    if isinstance(term.image, Path):
        from featx.images.identity import identify

        with suppress(FeatxError):  # making its vector will say why it cannot be read
            vector_id = store.vector_id_with(identify(term.image)[0]) or 0
            for path, _ in store.images_with([vector_id])[vector_id]:
                return replace(term, image=path)
    return term


def _opened_if_folder(image: Any) -> Sequence[Any]:
    """A folder's files that cannot be read are skipped, as they are at extraction."""
    if not (isinstance(image, str | os.PathLike) and os.path.isdir(image)):  # noqa: PTH112
        return [image]
    from featx.images.decode import decode

    folder, readable = Path(image), []
    for found in sorted(find_images(folder), key=lambda one: one.path):
        try:
            decode(file := found.file(folder), [THUMBNAIL])
            readable.append(file)
        except UnreadableImage as error:
            note(f"Skipped {found.path}: {error}.")
    if not readable:
        raise FeatxError(f"No image in {folder} can be read.")
    return readable


def _located(store: Store, image: Any) -> Any:
    """A name becomes a `Path` if it is a file, and a `str` if it is a path in the store."""
    if not isinstance(image, str | os.PathLike):
        return image
    name = as_text(os.fspath(image))
    if os.path.isfile(image) and store.spec.weights_digest:  # noqa: PTH113 - never raises
        return Path(image)
    if store.vector_id_of(name):
        return name
    from featx.images.path_matching import PathMatcher

    matches = PathMatcher(store.listing().paths, store.source_name).match(name)
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise FeatxError(f"{name} fits several images in the store: {some(matches)}.")
    if reasons := [row["reason"] for row in store.skipped() if row["path"] == name]:
        raise FeatxError(f"{name} was skipped at extraction: {reasons[0]}.")
    if os.path.isfile(image):  # noqa: PTH113
        return Path(image)
    raise FeatxError(f"{name} is neither an image file nor a path in the store {store.path}.")


def _vectors(store: Store, terms: list[Term], weights: PathLike | None, device: str) -> Floats:
    vectors = np.empty((len(terms), store.dimensions), np.float32)
    names = [term.name for term in terms if not term.is_text]
    images = [
        store.vectors([store.vector_id_of(image) or 0])[:][0] if isinstance(image, str) else image
        for image in (term.image for term in terms if not term.is_text)
    ]
    is_text = np.array([term.is_text for term in terms], bool)
    if images:
        vectors[~is_text] = list(all_read(names, vectors_like(store.spec, images, weights, device)))
    if is_text.any():
        from featx.extraction.model_cache import with_weights_at
        from featx.extraction.texts import text_vectors

        texts = [term.name for term in terms if term.is_text]
        vectors[is_text] = text_vectors(with_weights_at(store.spec, weights), texts)
    return vectors
