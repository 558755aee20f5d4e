"""The training images, decoded once into a scratch file so that they need not fit in memory."""

import hashlib
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from featx.arrays import Ints, Pixels
from featx.console import note, progress
from featx.errors import FeatxError, option, some
from featx.files import digest_of
from featx.images.decode import decode
from featx.images.find import Found
from featx.images.remote import Location
from featx.images.threads import map_batches
from featx.images.unreadable import UnreadableImage
from featx.images.view import View
from featx.labelling.folders import how_to_label
from featx.labelling.survey import Survey
from featx.training.job import Job

_VALIDATION_SHARE = 0.1
_MOST_VALIDATION_IMAGES = 2500


@dataclass(frozen=True)
class TrainingData:
    inputs: NDArray[Any]
    """A row for each image, mapped from disk: (side, side, 3) pixels, or a student's inputs."""
    labels: Ints
    classes: list[str]
    train: Ints
    validation: Ints
    digest: str


def scratch_file(job: Job) -> IO[bytes]:
    """Beside the output: the system's temporary folder often lives in memory."""
    job.out.parent.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=job.out.parent)


def note_unreadable(skipped: list[str]) -> None:
    if skipped:
        note(f"Skipped {len(skipped):,} unreadable:\n  " + some(skipped, 10, "\n  "))


def load(job: Job, view: View) -> TrainingData:
    files, names, splits = _choose_files(job)
    kept, skipped, contents = [], [], []
    with scratch_file(job) as scratch:
        with progress("Reading", len(files)) as bar:
            read = partial(_read, job.source, view)
            for batch in map_batches(read, files, len(files), 64):
                for path, result in batch:
                    if isinstance(result, UnreadableImage):
                        skipped += [f"{path}: {result}"] if result.is_picture else []
                    else:
                        scratch.write(result.tobytes())
                        contents.append(hashlib.sha256(result.tobytes()).hexdigest()[:16])
                        kept.append(path)
                bar.update(len(batch))
        note_unreadable(skipped)
        classes, labels = np.unique([names[path] for path in kept], return_inverse=True)
        if len(kept) < 4 or (len(classes) < 2 and not job.unlabelled):
            raise FeatxError(
                f"Training needs at least 4 readable images in 2 classes, and {job.source} has "
                f"{len(kept)} in {len(classes)}. {how_to_label()} Or train with "
                f"{option('unlabelled', True)}."
            )
        scratch.flush()
        pixels = np.memmap(scratch, np.uint8, "r", shape=(len(kept), *view.blank().shape[1:]))

    held = np.array([splits[path] == "val" for path in kept])
    if held.all() or not held.any():
        held = _hold_out(labels, job.seed)
    copy_of = np.unique(contents, return_inverse=True)[1]
    # A copy of a training image would flatter the validation score.
    validation = np.flatnonzero(held & ~np.isin(copy_of, copy_of[~held]))
    digest = digest_of(contents, labels.tolist(), classes.tolist(), held.tolist())
    return TrainingData(pixels, labels, classes.tolist(), np.flatnonzero(~held), validation, digest)


def _choose_files(job: Job) -> tuple[list[Found], Mapping[str, str], Mapping[str, str]]:
    survey = Survey.of(job.source, job.labels, job.label_depth, job.exclude)
    wanted = survey.classes(job.classes) | ({""} if job.unlabelled and not job.classes else set())
    names, splits = survey.labels, survey.splits
    files = [
        one for one in survey.files if splits[one.path] != "test" and names[one.path] in wanted
    ]
    return files, dict.fromkeys(names, "") if job.unlabelled else names, splits


def _read(
    source: Location, view: View, files: list[Found]
) -> list[tuple[str, Pixels | UnreadableImage]]:
    results: list[tuple[str, Pixels | UnreadableImage]] = []
    for file in files:
        try:
            results.append((file.path, decode(file.file(source), [view])[0]))
        except UnreadableImage as error:
            results.append((file.path, error))
    return results


def _hold_out(labels: Ints, seed: int) -> np.ndarray:
    """The same share of each class. A class of under five images keeps them all for training."""
    share = min(_VALIDATION_SHARE, _MOST_VALIDATION_IMAGES / len(labels))
    random = np.random.default_rng(seed)
    held = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        count = max(int(len(members) >= 5), round(len(members) * share))
        held[random.choice(members, count, replace=False)] = True
    return held
