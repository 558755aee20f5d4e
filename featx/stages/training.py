"""`train` and `list_models`."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from featx import isolation
from featx.arguments import checked
from featx.errors import FeatxError, option, require_choice
from featx.files import PathLike, check_output
from featx.images.exclusion import as_patterns
from featx.images.find import find_images
from featx.images.sources import source_folder
from featx.labelling.tables import Labels, label_table
from featx.models.candidates import Candidate
from featx.models.catalogue import (
    DEFAULT_MODEL,
    DEFAULT_TRAINED_MODEL,
    MODELS,
    find_model,
    model_of,
    training_record,
)
from featx.models.devices import CUDA_DEVICES
from featx.report.content import Report
from featx.report.page import check_report, save_report
from featx.training.job import USUAL_SAMPLE, Job

_USUAL_EPOCHS, _TAUGHT_EPOCHS = 15, 10


@checked
def train(
    source: PathLike,
    out: PathLike,
    *,
    model: str | None = None,
    epochs: int | None = None,
    recipe: str = "fast",
    size: int | None = None,
    width: float | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    init: PathLike | None = None,
    freeze: str | None = None,
    unlabelled: bool = False,
    teacher: PathLike | None = None,
    sample: int = USUAL_SAMPLE,
    flip: bool = True,
    labels: "Labels | None" = None,
    path_column: str | None = None,
    label_column: str | None = None,
    label_depth: int | None = None,
    exclude: str | Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    seed: int = 0,
    device: str = "auto",
    report: PathLike | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Train a network on images. An interrupted run resumes when it is called again.

    Parameters
    ----------
    source
        A folder, an fsspec URL or a named data set.
    out
        The file for the weights.
    model
        The architecture. By default the one that `init` holds, or else "alexnet-small", or with a
        teacher "alexnet".
    epochs
        Passes over the images. By default 15, or 10 with a teacher.
    recipe
        "fast", or "paper" for that of 2012.
    size, width
        For "alexnet-small": the input's side, from 32 to 64 px, and a factor for its channels.
    batch_size, learning_rate
        Images a step over all processes, and the highest rate. By default the recipe's.
    init
        Start from those of this file's weights that fit.
    freeze
        "conv" keeps the convolutions from `init` as they are.
    unlabelled
        Learn from the images alone.
    teacher
        A model such as "dinov2", or a weights file, with an optional ":LAYER". AlexNet keeps its
        convolutions, and learns an `fc7` that matches this model on the images, without labels.
    sample
        The most images that the teacher sees, up to 50,000.
    flip
        Mirror images at random. Turn it off for text.
    labels
        Labels in place of the folder names, as for `fit`.
    path_column, label_column
        The names of those columns in a file or a DataFrame, where featx cannot tell.
    label_depth
        Which folder names the class, as for `extract`.
    exclude
        Patterns such as "masks" or "*_thumb.jpg", for files and folders to leave out.
    classes
        Use only these classes.
    seed
        For the first weights and the draws.
    device
        "auto", "cpu" or "cuda".
    report
        A folder for a page with the curves and the first layer's filters.
    overwrite
        Replace files that featx did not write.

    Returns
    -------
    pandas.DataFrame
        A row for each epoch, with the loss and the top-1 and top-5 accuracy. With a teacher,
        `agreement` is the mean cosine to its vectors on the images held back.

    Examples
    --------
    >>> featx.train("photos/", "own.safetensors", epochs=2, width=0.25)["epoch"].tolist()
    [1, 2]
    """
    start = None if init is None else Path(init)
    larger = None if teacher is None else Candidate.parse(teacher)
    chosen = model_of(model, start, DEFAULT_MODEL if start or larger else DEFAULT_TRAINED_MODEL)
    if chosen.requested_size:
        raise FeatxError(f"train takes {option('size')}, not a model such as {chosen.name}.")
    require_choice("device", device, CUDA_DEVICES)
    record = training_record(start)
    job = Job(
        source=source_folder(source),
        out=check_output(out, overwrite),
        model=chosen.name,
        epochs=(_TAUGHT_EPOCHS if larger else _USUAL_EPOCHS) if epochs is None else epochs,
        recipe=recipe,
        size=(record.size if record else chosen.size or 0) if size is None else size,
        width=(record.width if record else 1.0) if width is None else width,
        batch_size=batch_size,
        learning_rate=learning_rate,
        init=start,
        freeze=freeze,
        unlabelled=unlabelled,
        teacher=larger.name if larger else None,
        sample=sample,
        flip=flip,
        labels=label_table(labels, path_column, label_column),
        label_depth=label_depth,
        exclude=as_patterns(exclude),
        classes=None if classes is None else tuple(classes),
        seed=seed,
        device=device,
        overwrite=overwrite,
    )
    find_images(job.source)  # a wrong folder should not wait for torch to load
    if report is not None:
        check_report(Path(report), overwrite)
    lesson = None
    if larger:
        from featx.training.lesson import prepare_lesson  # only this needs the engines

        lesson = prepare_lesson(job, larger)
    history = isolation.call("featx.training.loop:train", job, lesson)
    if report is not None and os.environ.get("RANK", "0") == "0":
        save_report(
            Report(f"Training of {job.out.name}", weights=[job.out]), Path(report), overwrite
        )
    return pd.DataFrame(history)


@checked
def list_models(name: str | None = None) -> pd.DataFrame:
    """List the models, or one model's layers.

    Parameters
    ----------
    name
        A model whose layers to list, through its classifier.

    Returns
    -------
    pandas.DataFrame
        A row for each model. With a name: `layer`, `shape`, `parameters` and `activations`.

    Examples
    --------
    >>> featx.list_models()["model"].tolist()[:2]
    ['alexnet', 'dinov2']
    """
    if name is not None:
        return pd.DataFrame(isolation.call("featx.models.summary:layers", find_model(name).name))
    return pd.DataFrame(
        {
            "model": model.name,
            "input": model.size,
            "layer": model.layer,
            "view": model.view,
            "weights": f"published ({model.licence})" if model.pretrained else "from featx train",
            "summary": model.summary,
        }
        for model in MODELS.values()
    )
