"""Export a network to ONNX. This runs in a process of its own."""

import contextlib
import io
import logging
import shutil
import warnings
from pathlib import Path
from typing import Any

import torch

from featx.errors import FeatxError, option
from featx.extraction.model_cache import (
    GRAPH_NAME,
    Preparation,
    Tuning,
    graph_folder,
    making,
    save_multiplication_count,
    text_folder,
)
from featx.graphs.runtimes import has_bfloat16
from featx.models.catalogue import TOKENIZER_FILE, Model
from featx.models.loading import Embedder, load
from featx.models.networks import Network
from featx.models.spec import FeatureSpec


def prepare(
    model: Model, weights: Path | None, layer: str, preparation: Preparation
) -> tuple[FeatureSpec, Path]:
    """Return the spec, less its view, and the weights file."""
    embedder, spec, file = load(model, weights, layer)
    save_multiplication_count(spec, embedder.multiplication_count)
    if embedder.multiplication_count >= preparation.export_below:
        return spec, file.absolute()
    with making(graph_folder(spec)) as graph_directory:
        if graph_directory:
            _export_image_side(embedder, spec, graph_directory)
    if model.takes_words:
        with making(text_folder(spec)) as text_directory:
            if text_directory:
                _export_text_side(embedder.network, spec, text_directory)
                shutil.copyfile(file.with_name(TOKENIZER_FILE), text_directory / TOKENIZER_FILE)
    if graph_directory and preparation.tunes:
        from featx.extraction.tuning import tune

        del embedder
        with contextlib.suppress(OSError, MemoryError):  # the engine retries, and reports it
            tune(spec, Tuning(int8=False, bfloat16=has_bfloat16()))
    return spec, file.absolute()


def _export_image_side(embedder: Embedder, spec: FeatureSpec, output_directory: Path) -> None:
    if network := next((part for part in embedder.modules() if isinstance(part, Network)), None):
        from featx.extraction.direct_export import export_network

        export_network(embedder, network, spec, output_directory / GRAPH_NAME)
    else:
        pixels = torch.from_numpy(spec.input_view.blank(2))
        _export(embedder, "pixels", pixels, spec, output_directory)


def _export_text_side(network: Any, spec: FeatureSpec, folder: Path) -> None:
    from featx.models.siglip import TextTower

    tower = TextTower(network)
    _export(tower, "tokens", torch.ones(2, tower.length, dtype=torch.int64), spec, folder)


def _export(
    network: torch.nn.Module, name: str, example: torch.Tensor, spec: FeatureSpec, folder: Path
) -> None:
    # The exporter chatters about its own internals.
    logging.disable(logging.ERROR)
    try:
        with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                network,
                (example,),
                folder / GRAPH_NAME,
                input_names=[name],
                output_names=["features"],
                dynamic_shapes=({0: "batch"},),
                external_data=True,  # which ONNX Runtime maps instead of copying
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise FeatxError(
            f"torch cannot export {spec.model} to ONNX ({cause}). "
            f"Choose another model, or use {option('device', 'cuda')}."
        ) from None
