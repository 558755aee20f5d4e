"""A classifier with its class names, and its file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from featx import tensorfile
from featx.arguments import checked
from featx.arrays import Floats, Mapped, Rows
from featx.errors import FeatxError
from featx.extraction.inputs import all_read, named_images, vectors_like
from featx.fewshot.descriptors import describe
from featx.fewshot.linear import Familiarity, Head, Linear, NameScores
from featx.files import PathLike, output
from featx.models.spec import FeatureSpec
from featx.store import Store, is_store


@dataclass(frozen=True, repr=False)
class Classifier:
    """What `fit` returns. It knows which model's features it needs, and so takes images.

    Attributes
    ----------
    classes
        The class names, in the order of the columns of `predict_proba`.
    method
        "svm", "logreg" or, if it learned from no label, "names".
    held_out
        Of the labels that were held out in turn, how many were found, and their number.
    label_counts
        How many labels of each class it learned from. Format 1 does not say.
    name_shares
        For each class, the part of its score that comes from its name. None if no name was tried.

    Examples
    --------
    >>> classifier = featx.fit(store)
    >>> classifier.predict(["cat.jpg"])[0] in classifier.classes
    True
    """

    classes: list[str]
    method: str
    spec: FeatureSpec
    head: Head
    held_out: tuple[int, int] = (0, 0)
    label_counts: list[int] | None = None
    name_shares: list[float] | None = None

    @classmethod
    def of(cls, given: "Classifier | PathLike") -> "Classifier":
        return given if isinstance(given, Classifier) else cls.load(given)

    def __repr__(self) -> str:
        return f"<Classifier: {self.method}, {len(self.classes)} classes, on {self.spec}>"

    def predict(self, images: Any) -> NDArray[Any]:
        """The likeliest class of each image. One that cannot be read is an error.

        Parameters
        ----------
        images
            An image, a list of them, a store, or raw features shaped (images, dimensions).

        Returns
        -------
        numpy.ndarray
            Class names, shaped (images,). `featx.predict` gives a table with paths.

        Examples
        --------
        >>> classifier.predict(store).shape == (len(store),)
        True
        """
        return np.array(self.classes, object)[self.predict_proba(images).argmax(1)]

    def predict_proba(self, images: Any) -> Floats:
        """Each class's probability.

        Parameters
        ----------
        images
            As for `predict`.

        Returns
        -------
        numpy.ndarray
            Shaped (images, classes), in the order of `classes`.

        Examples
        --------
        >>> float(classifier.predict_proba(["cat.jpg"]).sum().round(3))
        1.0
        """
        if is_store(images):
            store = Store.of(images)
            with store.consistent():
                self.require_vectors_from(store.spec)
                vectors = store.vectors(store.listing().vector_ids)
                return self.head.probabilities(self.described(vectors))
        names, items = named_images(images)
        rows = [
            self.head.probabilities(describe(vector[None], self.spec.shape))
            for vector in all_read(names, vectors_like(self.spec, items))
        ]
        return np.concatenate([np.empty((0, len(self.classes)), np.float32), *rows])

    @classmethod
    @checked
    def load(cls, file: PathLike) -> "Classifier":
        """Read a classifier. No code in the file is run.

        Parameters
        ----------
        file
            What `save` or `fit` wrote.

        Returns
        -------
        Classifier

        Examples
        --------
        >>> classifier.save("mine.safetensors")
        >>> featx.Classifier.load("mine.safetensors").classes == classifier.classes
        True
        """
        arrays, metadata = tensorfile.read(Path(file).expanduser(), "classifier")
        spec, held_out = FeatureSpec.from_json(metadata["settings"]), tuple(metadata["held_out"])
        scores = Linear(arrays.pop("weights"), arrays.pop("biases"))
        counts, shares = metadata.get("label_counts"), metadata.get("name_shares")
        names = None
        if any(shares or []):
            by_names = Linear(arrays.pop("name_weights"), arrays.pop("name_biases"))
            names = NameScores(by_names, np.array(shares, np.float32))
        head = Head(scores, Familiarity(**arrays) if arrays else None, names)
        return cls(metadata["classes"], metadata["method"], spec, head, held_out, counts, shares)

    @checked
    def save(self, file: PathLike, *, overwrite: bool = False) -> None:
        """Write the classifier as safetensors.

        Parameters
        ----------
        file
            Where to write.
        overwrite
            Replace a file that featx did not write.

        Examples
        --------
        >>> classifier.save("mine.safetensors")
        """
        with output(file, overwrite) as unfinished:
            unfinished.write_bytes(self.to_bytes())

    def to_bytes(self) -> bytes:
        parts = filter(None, (self.head.scores, self.head.familiarity))
        arrays = {name: array for part in parts for name, array in vars(part).items()}
        if self.head.names:
            arrays |= {f"name_{key}": one for key, one in vars(self.head.names.scores).items()}
        metadata = {
            "classes": self.classes,
            "method": self.method,
            "held_out": self.held_out,
            "label_counts": self.label_counts,
            "name_shares": self.name_shares,
            "settings": self.spec.to_json(),
        }
        return tensorfile.encode("classifier", arrays, metadata)

    def require_vectors_from(self, spec: FeatureSpec) -> None:
        if spec.fingerprint != self.spec.fingerprint:
            raise FeatxError(
                f"The classifier was fitted on {self.spec}, but the store holds {spec}. "
                "Predict on the image folder instead, or fit on this store."
            )

    def described(self, vectors: Rows) -> Rows:
        return Mapped(vectors, partial(describe, shape=self.spec.shape))

    def table(
        self, paths: Sequence[str] | NDArray[Any], descriptors: Rows, top: int = 1
    ) -> pd.DataFrame:
        best, confidences, familiar = self.head.answers(
            descriptors, top=min(top, len(self.classes))
        )
        labels, confidences = np.array(self.classes, object)[best], confidences.astype(float)
        columns = {"path": paths, "label": labels[:, 0], "confidence": confidences[:, 0]}
        columns["familiar"] = familiar
        for at in range(1, best.shape[1]):
            columns |= {
                f"label_{at + 1}": labels[:, at],
                f"confidence_{at + 1}": confidences[:, at],
            }
        return pd.DataFrame(columns)
