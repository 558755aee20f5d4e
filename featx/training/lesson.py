"""What a teacher makes of a bounded sample of the images. Nothing here imports torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from filelock import FileLock

from featx.arrays import Floats, Mask, unit_length
from featx.console import counted, note
from featx.errors import DownloadFailed, FeatxError, option
from featx.extraction.device_choice import plan_preparation
from featx.extraction.model_cache import resolve
from featx.extraction.shared_pass import fill_stores
from featx.files import cache_folder, digest_of
from featx.images.find import Found
from featx.labelling.survey import Survey, shuffled
from featx.models.candidates import Candidate
from featx.models.spec import FeatureSpec
from featx.store import Store, is_store
from featx.training.data import note_unreadable
from featx.training.job import LEAST_SAMPLE, Job

_MOST_HELD_BACK = 500


@dataclass(frozen=True)
class Lesson:
    teacher: str
    teacher_spec: FeatureSpec
    frozen: FeatureSpec
    """The student's convolutions."""
    files: list[Found]
    digests: list[bytes]
    targets: Floats
    """The teacher's vectors, centred and at unit length."""
    is_held_back: Mask


def prepare_lesson(job: Job, teacher: Candidate) -> Lesson:
    survey = Survey.of(job.source, job.labels, job.label_depth, job.exclude)
    files = _sample(job, survey)
    _require_enough(len(files), job)
    preparation = plan_preparation(job.device, len(files))
    with _in_place_of_download(option("init", "FILE")):
        frozen = resolve(job.model, job.init, "pool5", "whole", preparation=preparation)
    with _in_place_of_download(f"another {option('teacher')}"):
        spec = resolve(teacher.model, teacher.weights, teacher.layer, None, preparation=preparation)
    if len(spec.shape) > 1:
        raise FeatxError(
            f"A teacher gives one vector an image, and {teacher.title} is a map. Name a later "
            f"layer, or none: {option('teacher', teacher.name)}."
        )
    note(f"{teacher.name} looks at {len(files):,} of {counted(len(survey.files), 'image')}.")
    # In the cache, so that neither resuming nor other options cost the teacher's time again.
    place = cache_folder() / "teachers" / digest_of(survey.folder, spec.fingerprint)
    place.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(place.with_suffix(".lock")):  # torchrun starts several of these
        earlier = set(Store(place).listing().paths) if is_store(place) else set()
        kept = {*files, *(file for file in survey.files if file.path in earlier)}
        [store] = fill_stores({place: spec}, survey.folder, list(kept), job.device)
        files, digests, vectors = _distinct(store, files)
    _require_enough(len(files), job)
    is_held_back = np.array([survey.splits[file.path] == "val" for file in files])
    if is_held_back.all() or not is_held_back.any():
        is_held_back = np.arange(len(files)) < min(_MOST_HELD_BACK, len(files) // 10)
    targets = _targets(vectors, ~is_held_back)
    return Lesson(teacher.name, spec, frozen, files, digests, targets, is_held_back)


@contextmanager
def _in_place_of_download(alternative: str) -> Iterator[None]:
    try:
        yield
    except DownloadFailed as error:  # its own advice is for `extract`
        raise FeatxError(
            f"{error.cause}\nTry again with a network, or give {alternative}."
        ) from None


def _sample(job: Job, survey: Survey) -> list[Found]:
    """In random order. A `val` split gives those that are held back, and `test` gives none."""
    wanted = survey.classes(job.classes) | ({""} if job.classes is None else set())
    files = shuffled((one for one in survey.files if survey.labels[one.path] in wanted), job.seed)
    val = [file for file in files if survey.splits[file.path] == "val"]
    others = [file for file in files if survey.splits[file.path] not in ("val", "test")]
    held = val[: min(_MOST_HELD_BACK, job.sample // 10)]
    return (held + others if len(others) >= LEAST_SAMPLE else val + others)[: job.sample]


def _distinct(store: Store, files: list[Found]) -> tuple[list[Found], list[bytes], Floats]:
    """The readable files, with one of each set of identical ones."""
    note_unreadable([f"{row['path']}: {row['reason']}" for row in store.skipped()])
    ids = store.vector_ids_at(file.path for file in files)
    kept = {ids[file.path]: file for file in files if file.path in ids}
    digests = [one.digest for one in store.originals(file.path for file in kept.values())]
    return list(kept.values()), digests, store.vectors(list(kept))[:]


def _targets(vectors: Floats, is_taught: Mask) -> Floats:
    vectors = unit_length(vectors)
    return unit_length(vectors - vectors[is_taught].mean(0))


def _require_enough(count: int, job: Job) -> None:
    if count < LEAST_SAMPLE:
        raise FeatxError(
            f"A teacher needs at least {LEAST_SAMPLE} different readable images outside a test "
            f"split, and thousands to do much good. {job.source} has {count}."
        )
