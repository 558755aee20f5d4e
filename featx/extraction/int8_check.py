"""Decide whether `fast` is faithful on a store's own images."""

from collections.abc import Sequence

import numpy as np

from featx.console import note
from featx.errors import option
from featx.extraction.agreement import Agreement
from featx.extraction.embedder import BatchEmbedder
from featx.extraction.loader import BatchLoader
from featx.images.decode import ImageLike
from featx.models.spec import FeatureSpec

_INT8_AGREEMENT = Agreement(mean=0.99, least=0.97)


def is_int8_faithful(spec: FeatureSpec, images: Sequence[ImageLike]) -> bool | None:
    """Compare int8 with float32 on `images`. None if that cannot be done just now."""
    exact, quantised = (
        BatchEmbedder.from_spec(spec, "cpu", 1, int8=int8) for int8 in (False, True)
    )
    if quantised.get_engine().precision != "int8":
        return None
    pairs = []
    for batch in BatchLoader([exact, quantised]).iter_batches(images, len(images)):
        for expected, actual in (map(loaded.vectors.get, (exact, quantised)) for loaded in batch):
            if isinstance(expected, np.ndarray):
                pairs.append((expected, actual if isinstance(actual, np.ndarray) else 0 * expected))
    if not pairs:
        return None
    agreement = Agreement.between(*map(np.stack, zip(*pairs, strict=True)))
    if not agreement.reaches(_INT8_AGREEMENT):
        note(
            f"{option('fast', True)} is left out: on these images, int8's cosine to the exact "
            f"vectors has {agreement}, and it needs {_INT8_AGREEMENT}."
        )
    return agreement.reaches(_INT8_AGREEMENT)
