"""Rewrite the exported graph for speed. This runs in a process of its own."""

import gc
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from featx.arrays import Floats, Pixels
from featx.console import note
from featx.extraction.agreement import Agreement
from featx.extraction.cpu_engine import CpuEngine
from featx.extraction.model_cache import GRAPH_NAME, Tuning, graph_file, graph_folder, making
from featx.extraction.sample_photos import sample_photos
from featx.graphs import int8, transformers
from featx.graphs.bfloat16 import early_nodes, multiplications, use_bfloat16
from featx.graphs.convolutions import use_fast_convolutions
from featx.graphs.editor import Editor
from featx.graphs.fast_convolution import Fourier, Winograd
from featx.graphs.input_layout import fold_into_first_convolution, normalise_by_rows
from featx.graphs.runtimes import RunOptions, has_amx
from featx.images.threads import map_batches
from featx.models.catalogue import find_model
from featx.models.spec import FeatureSpec

Rewrite = Callable[[Editor, Path], RunOptions]

# The default must keep 0.999, on other images than the samples and after a reduced decoding.
_BFLOAT16_AGREEMENT = Agreement(mean=0.9997, least=0.9993)
_FLOAT32_AGREEMENT = Agreement(mean=0.99999, least=0.99999)
_ANY_AGREEMENT = Agreement(mean=0, least=0)
_SMALL_NETWORK = 50_000_000  # multiplications. Decoding outweighs them, so they stay exact.
_MOST_ON_OPENVINO = 32  # images in a batch, which it pads
_WINOGRAD_PIXELS = 16 * 224 * 224  # in a batch, so that its large weights are worth fetching


def tune(spec: FeatureSpec, tuning: Tuning) -> None:
    """Keep the first rewrite that runs and agrees with the exported graph, or else that graph."""
    with making(graph_folder(spec, tuning)) as folder:
        if not folder:
            return
        exported = CpuEngine.for_spec(spec, None)
        photos = sample_photos(spec.input_view.size)
        for rewrite, checked, needed in _rewrites(spec, tuning, photos):
            # Among timm's hundreds of models, some have a node that a runtime or rewrite refuses.
            try:
                graph = folder / GRAPH_NAME
                with ThreadPoolExecutor(1) as pool:  # a rewrite leaves the other cores idle
                    exact = pool.submit(_embed, exported, checked)
                    rewrite(_simplified(spec), graph).save_beside(graph)
                    rough = _embed(CpuEngine(graph), checked)
                by_layer = map(Agreement.between, spec.split(exact.result()), spec.split(rough))
                if all(agreement.reaches(needed) for agreement in by_layer):
                    return
            except (OSError, MemoryError):
                raise
            except Exception as error:
                cause = str(error).strip().partition("\n")[0] or type(error).__name__
                note(f"A faster form of {spec.model} does not work here, and is left out: {cause}")
            finally:
                gc.collect()  # Windows neither moves nor deletes a file that is still mapped
            for file in folder.iterdir():
                with suppress(OSError):
                    file.unlink()
        shutil.copytree(graph_folder(spec), folder, dirs_exist_ok=True)
        RunOptions(find_model(spec.model).batch_size).save_beside(folder / GRAPH_NAME)


def _rewrites(
    spec: FeatureSpec, tuning: Tuning, photos: Pixels
) -> list[tuple[Rewrite, Pixels, Agreement]]:
    """The fastest first, each with the photos to check it on, and the agreement that it needs."""
    batch_size, (width, height) = find_model(spec.model).batch_size, spec.input_view.size
    large_batch = max(batch_size, min(16, _WINOGRAD_PIXELS // (width * height)))
    rewrites: list[tuple[Rewrite, Pixels, Agreement]] = []
    if tuning.int8:  # it is judged on the user's images
        for openvino in [True] * tuning.bfloat16 + [False]:
            rewrite = partial(_in_int8, batch_size, large_batch, photos, openvino)
            rewrites += [(rewrite, photos[:2], _ANY_AGREEMENT)]
    if tuning.bfloat16 and multiplications(Editor(graph_file(spec))) > _SMALL_NETWORK:
        with_dark_ones = np.concatenate([photos[::3], photos[::15] // 5])
        rewrites += [(partial(_in_bfloat16, batch_size), with_dark_ones, _BFLOAT16_AGREEMENT)]
    return [
        *rewrites,
        (partial(_in_float32, batch_size, large_batch), photos[:4], _FLOAT32_AGREEMENT),
    ]


def _simplified(spec: FeatureSpec) -> Editor:
    node = Editor(graph_file(spec))
    transformers.join_projections(node)
    transformers.fold_layer_scales(node)
    transformers.keep_only_class_token(node)
    return node


def _use_winograd(node: Editor, batch_size: int, large_batch: int) -> int:
    """Gives the batch size that suits the graph afterwards."""
    return large_batch if use_fast_convolutions(node, Winograd, large_batch) else batch_size


def _in_float32(batch_size: int, large_batch: int, node: Editor, graph: Path) -> RunOptions:
    transformers.fuse_attention(node)
    if not transformers.is_transformer(node):
        batch_size = _use_winograd(node, batch_size, large_batch)
    node.save(graph)
    return RunOptions(batch_size)


def _in_bfloat16(batch_size: int, node: Editor, graph: Path) -> RunOptions:
    batch_size = min(batch_size, _MOST_ON_OPENVINO)
    if not early_nodes(node):
        fold_into_first_convolution(node)
    normalise_by_rows(node)
    if not has_amx():  # its direct convolutions are a fifth faster than the transforms
        use_fast_convolutions(node, Fourier, batch_size)
    use_bfloat16(node)
    node.save(graph)
    return RunOptions(batch_size, "bfloat16", openvino=True)


def _in_int8(
    batch_size: int, large_batch: int, photos: Pixels, openvino: bool, node: Editor, graph: Path
) -> RunOptions:
    normalise_by_rows(node)
    if is_transformer := transformers.is_transformer(node):
        if not openvino:
            transformers.fuse_attention(node)
        int8.quantise_linear_layers(node, photos, graph)
    else:
        kept = int8.sensitive_nodes(node)
        if not (openvino or int8.outruns_winograd()):
            before = set(node.model.graph)
            batch_size = _use_winograd(node, batch_size, large_batch)
            kept += set(node.model.graph) - before  # Winograd's algorithm magnifies rounding
        int8.quantise_convolutions(node, photos, graph, kept, may_saturate=not openvino)
    batch_size = min(batch_size, _MOST_ON_OPENVINO) if openvino else batch_size
    return RunOptions(batch_size, "int8", openvino, openvino and is_transformer)


def _embed(engine: CpuEngine, photos: Pixels) -> Floats:
    batches = map_batches(
        lambda batch: list(engine.embed(np.stack(batch))), photos, len(photos), 64
    )
    return np.concatenate(list(batches))
