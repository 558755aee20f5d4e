"""Feature extraction as a scikit-learn transformer."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin

from featx.arguments import require_type
from featx.arrays import Floats
from featx.errors import FeatxError, require_choice
from featx.extraction.device_choice import plan_preparation
from featx.extraction.embedder import BatchEmbedder
from featx.extraction.inputs import all_read, name_of
from featx.extraction.loader import embed_images
from featx.extraction.model_cache import resolve_layers
from featx.files import PathLike
from featx.images.sources import as_list, is_several
from featx.images.view import VIEWS, View
from featx.models.devices import require_device
from featx.models.spec import LAYER_SEPARATOR, FeatureSpec


class Extractor(TransformerMixin, BaseEstimator):
    """A scikit-learn transformer from images to a float32 matrix. It needs no fitting.

    Parameters
    ----------
    model
        A name from `list_models`, or a `torch.nn.Module` that takes batches with ImageNet's
        normalisation, of 224 px unless `size` is given. By default "alexnet".
    weights
        As for `extract`.
    layer
        As for `extract`, or a list of layers. These come from one pass, side by side in the
        order given, and the columns' names tell them apart.
    view, size, device
        As for `extract`.

    Examples
    --------
    >>> featx.Extractor().set_output(transform="pandas").transform(["cat.jpg"]).columns[0]
    'fc7_0'
    >>> featx.Extractor(layer=["pool5", "fc7"]).get_feature_names_out()[[0, 9216]].tolist()
    ['pool5_0', 'fc7_0']
    """

    def __init__(
        self,
        model: Any = None,
        *,
        weights: PathLike | None = None,
        layer: str | Sequence[str] | None = None,
        view: str | None = None,
        size: int | None = None,
        device: str = "auto",
    ) -> None:
        self.model = model
        self.weights = weights
        self.layer = layer
        self.view = view
        self.size = size
        self.device = device

    def fit(self, X: object = None, y: object = None) -> "Extractor":
        """Check the options. Nothing is learned from the images.

        Parameters
        ----------
        X, y
            Ignored.

        Returns
        -------
        Extractor
            Itself.

        Examples
        --------
        >>> featx.Extractor().fit()
        Extractor()
        """
        self._create_embedder(1).get_engine()
        return self

    def transform(self, X: Any) -> Floats:
        """Extract the images' features. One that cannot be read is an error.

        Parameters
        ----------
        X
            A list of images, a stack of arrays or tensors, a Series, or a DataFrame of one column.

        Returns
        -------
        numpy.ndarray
            float32, shaped (images, dimensions).

        Examples
        --------
        >>> featx.Extractor().transform(["cat.jpg"]).shape
        (1, 4096)
        """
        if not is_several(X):
            shape = f" shaped {tuple(X.shape)}" if hasattr(X, "shape") else ""
            raise FeatxError(
                f"transform takes a list of images, not one {type(X).__name__}{shape}. "
                "Put a single image in [brackets]."
            )
        images = as_list(X)
        if not images:
            return np.empty((0, self._dimensions()), np.float32)
        embedder = self._create_embedder(len(images))
        names = [name_of(image, position) for position, image in enumerate(images)]
        return np.stack(list(all_read(names, embed_images(embedder, images))))

    def get_feature_names_out(self, input_features: object = None) -> NDArray[Any]:
        """The columns' names, for `set_output` and `ColumnTransformer`.

        Parameters
        ----------
        input_features
            Ignored.

        Returns
        -------
        numpy.ndarray
            The layer's name and a number, for each dimension.

        Examples
        --------
        >>> featx.Extractor().get_feature_names_out()[-1]
        'fc7_4095'
        """
        if self._is_named:
            widths = {part.layer: math.prod(part.shape) for part in self._spec().parts}
        else:
            widths = {"feature": self._dimensions()}
        names = [f"{layer}_{number}" for layer in widths for number in range(widths[layer])]
        return np.array(names, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    @property
    def _is_named(self) -> bool:
        return self.model is None or isinstance(self.model, str)

    def _spec(self, image_count: int = 1) -> FeatureSpec:
        options = self.model, self.weights, self._layers(), self.view
        preparation = plan_preparation(self.device, image_count)
        return resolve_layers(*options, size=self.size, preparation=preparation)

    def _layers(self) -> Sequence[str | None]:
        if self.layer is None:
            return [None]
        typed = self.layer.split(LAYER_SEPARATOR) if isinstance(self.layer, str) else self.layer
        layers = [str(name).strip() for name in typed]
        if not layers or len(set(layers)) < len(layers):
            raise FeatxError(f"layer must name at least one layer, and each once: {self.layer}.")
        return layers

    def _dimensions(self) -> int:
        if self._is_named:
            return math.prod(self._spec().shape)
        embedder = self._create_embedder(1)
        return embedder.get_engine().embed(embedder.view.blank()).shape[1]

    def _create_embedder(self, image_count: int) -> BatchEmbedder:
        for name, parameter in inspect.signature(Extractor).parameters.items():
            require_type(name, getattr(self, name), parameter.annotation)
        if self._is_named:
            return BatchEmbedder.from_spec(self._spec(image_count), self.device, image_count)

        from torch import nn

        from featx.extraction.device_check import start_module_engine
        from featx.models.catalogue import require_size
        from featx.models.networks import stored_side

        require_type("model", self.model, str | nn.Module)
        if self.weights or self.layer is not None:
            raise FeatxError("weights and layer are for named models. Load and cut your module.")
        require_choice("view", self.view or "whole", VIEWS)
        require_device(self.device)
        size = require_size(224 if self.size is None else self.size)
        view = View.square(size, stored_side(size) if self.view == "crop" else None)
        engine = start_module_engine(self.model, self.device, view)
        return BatchEmbedder(view, lambda: engine, on_gpu=engine.precision == "float16")
