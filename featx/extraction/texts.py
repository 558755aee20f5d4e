"""Vectors for words, beside those of a model's images. Nothing here imports torch."""

import os
import string
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from featx.arrays import Floats, unit_length
from featx.console import note, progress
from featx.errors import FeatxError, command, option
from featx.extraction.model_cache import text_folder, text_graph_file
from featx.files import atomic, digest_of
from featx.graphs.runtimes import RunOptions, session
from featx.images.threads import thread_count
from featx.labelling.names import clean_label
from featx.models.catalogue import TOKENIZER_FILE, WORDS_MODEL
from featx.models.spec import FeatureSpec

_MOST_CHARACTERS = 10_000  # far more than the tower's tokens hold
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_BATCH_SIZE = 8


class TextEngine:
    def __init__(self, graph: Path) -> None:
        from sentencepiece import SentencePieceProcessor

        self._session = session(graph, RunOptions(_BATCH_SIZE, prepack=False), thread_count())
        self._pieces = SentencePieceProcessor(
            model_proto=graph.with_name(TOKENIZER_FILE).read_bytes()
        )
        self.length: int = self._session.get_inputs()[0].shape[1]

    def tokens(self, text: str) -> list[int]:
        """As transformers' `SiglipTokenizer`, padded to the one length that the model knows."""
        tokens, room = self._pieces.encode(" ".join(words_in(text))), self.length - 1
        if len(tokens) > room:
            read = self._pieces.decode(tokens[:room])
            note(f"The model reads {room} tokens, so a long text ends at {read[-40:]!r}.")
        return (tokens[:room] + [self._pieces.eos_id()] * self.length)[: self.length]

    def embed(self, texts: Sequence[str]) -> Floats:
        tokens = np.array(list(map(self.tokens, texts)), np.int64)
        return unit_length(self._session.run(None, {"tokens": tokens})[0])


def require_words(spec: FeatureSpec, wanted_by: str) -> None:
    if not spec.takes_words:
        holds = "imported vectors" if spec.weights_digest is None else f"{spec.model} vectors"
        extract = command("extract", "FOLDER", "NEW_STORE", option("model", WORDS_MODEL))
        raise FeatxError(
            f"{wanted_by} needs a model that takes words, and this store holds {holds}. Make a "
            f"store with {extract}, or extract into this one with {option('replace', True)}, "
            "which keeps its labels."
        )


def words_in(text: str) -> list[str]:
    return text[:_MOST_CHARACTERS].lower().translate(_NO_PUNCTUATION).split()


def readable_text(text: object) -> str:
    """A text that a user typed, or an error that says why the model cannot take it."""
    if not isinstance(text, str):
        raise FeatxError(f"A text must be a string, not the {type(text).__name__} {text!r:.40}.")
    if not words_in(text := clean_label(text.lstrip()[:_MOST_CHARACTERS])):
        cause = f"The text {text[:40]!r} has only punctuation" if text else "The text is empty"
        raise FeatxError(f"{cause}. Describe a picture, such as 'a dog on a beach'.")
    return text


def text_vectors(spec: FeatureSpec, texts: Sequence[str]) -> Floats:
    """Of unit length."""
    engine, parts = _engine(spec, text_folder(spec), os.getpid()), []
    if len(texts) <= _BATCH_SIZE:
        return engine.embed(texts)
    with progress("Reading", len(texts), "texts") as bar:
        for start in range(0, len(texts), _BATCH_SIZE):
            parts.append(engine.embed(texts[start : start + _BATCH_SIZE]))
            bar.update(len(parts[-1]))
    return np.concatenate(parts)


def cached_text_vectors(spec: FeatureSpec, texts: Sequence[str]) -> Floats:
    """For texts that recur, such as class names: a hundred take longer than a fit does."""
    folder = text_folder(spec).with_suffix(".vectors")
    files = {text: folder / f"{digest_of(text)}.npy" for text in texts}
    vectors = {}
    for text, file in files.items():
        with suppress(OSError, ValueError, EOFError):
            vectors[text] = np.load(file)
    if new := [text for text in files if text not in vectors]:
        vectors |= zip(new, text_vectors(spec, new), strict=True)
        with suppress(OSError):  # a read-only cache
            for text in new:
                with atomic(files[text]) as partial, partial.open("wb") as stream:
                    np.save(stream, vectors[text])
    return np.array([vectors[text] for text in texts], np.float32).reshape(-1, *spec.shape)


@lru_cache(maxsize=1)
def _engine(spec: FeatureSpec, folder: Path, process: int) -> TextEngine:
    """`folder` and `process` only key the cache: a forked child lacks its parent's threads."""
    graph = text_graph_file(spec)
    try:
        return TextEngine(graph)
    except Exception:  # the libraries' errors share no base class; the copy may be damaged
        return TextEngine(text_graph_file(spec, afresh=True))
