"""The recipe for a teacher: dense layers learn its vectors from stored convolutional maps."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from featx.arrays import Floats, Ints, Pixels, Selected, blocks
from featx.console import counted, note, progress
from featx.errors import FeatxError
from featx.extraction.embedder import BatchEmbedder
from featx.extraction.engines import Engine
from featx.extraction.loader import embed_images
from featx.files import digest_of
from featx.images.unreadable import UnreadableImage
from featx.models.catalogue import MODELS, TrainingRecord, image_mark, taught_marks
from featx.models.downloads import published_weights
from featx.models.networks import Network
from featx.training.data import TrainingData, scratch_file
from featx.training.job import Job
from featx.training.lesson import Lesson
from featx.training.recipes import Fast
from featx.training.start import first_network
from featx.training.student import Student

_NEIGHBOURS, _MAPS_TO_SCALE_ON = 10, 1000


class _MirroringEngine:
    """Each vector is that of an image, followed by that of its mirror image."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self.precision = engine, engine.precision

    def embed(self, pixels: Pixels) -> Floats:
        mirrored = np.ascontiguousarray(pixels[:, :, ::-1])
        return np.hstack([self._engine.embed(pixels), self._engine.embed(mirrored)])


class Taught(Fast):
    """The loss is one minus the cosine to the teacher's vector.

    An image's label is its own number, so top-1 is the share that pick out their teacher's vector.
    """

    learning_rate = 4e-3

    def __init__(self, job: Job, lesson: Lesson) -> None:
        super().__init__(job)
        self.lesson = lesson

    def load(self) -> TrainingData:
        """The frozen layers run once, on each image and its mirror image."""
        lesson, count = self.lesson, len(self.lesson.files)
        embedder = BatchEmbedder.from_spec(lesson.frozen, self.job.device, count)
        if self.job.flip:
            engine = _MirroringEngine(embedder.get_engine())
            embedder = replace(embedder, start_engine=lambda: engine)
        results = embed_images(embedder, [file.file(self.job.source) for file in lesson.files])
        with scratch_file(self.job) as scratch, progress("Reading", count) as bar:
            for file, maps in zip(lesson.files, results, strict=True):
                if isinstance(maps, UnreadableImage):
                    raise FeatxError(
                        f"{file.path} can no longer be read: {maps}. Run this again, which keeps "
                        "the teacher's work."
                    )
                scratch.write(maps.tobytes())
                bar.update()
            scratch.flush()
            shape = count, 1 + self.job.flip, embedder.dimensions
            inputs = np.memmap(scratch, np.float32, "r", shape=shape)
        held = lesson.is_held_back
        marks = list(map(image_mark, lesson.digests))
        digest = digest_of(marks, held.tolist(), lesson.teacher_spec.fingerprint)
        taught, held_back = np.flatnonzero(~held), np.flatnonzero(held)
        return TrainingData(inputs, np.arange(count), [], taught, held_back, digest)

    def outputs(self, classes: int) -> int:
        return self.lesson.targets.shape[1]

    def learner(self, data: TrainingData, device: torch.device) -> nn.Module:
        init = self.job.init or published_weights(MODELS[self.job.model], None, None)
        self.network = first_network(replace(self.job, init=init), self.outputs(0)).eval()
        self.student = Student(self.network, self.outputs(0)).to(device)
        self.targets = torch.tensor(self.lesson.targets, device=device)
        return self.student

    def full_rate(self) -> float:
        return self.learning_rate

    def begin_epoch(self, learner: nn.Module) -> None:
        learner.train()

    def as_floats(self, inputs: Tensor) -> Tensor:
        return inputs

    def augment(self, images: Tensor) -> Tensor:
        count, views, _ = images.shape
        return images[torch.arange(count), torch.randint(views, (count,))]

    def test_views(self, images: Tensor) -> list[Tensor]:
        return [images[:, 0]]

    def scores(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return functional.normalize(outputs) @ self.targets.T, labels

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return 1 - logits.gather(1, targets[:, None]).mean()

    def validation(self, views: list[Tensor], targets: Tensor) -> tuple[Tensor, Tensor]:
        return self.loss(views[0], targets), views[0]

    def further_figures(self, val_loss: float | None) -> dict[str, float]:
        return {"agreement": round(1 - (val_loss or 0), 5)}

    def result(self, data: TrainingData, record: TrainingRecord) -> tuple[Network, TrainingRecord]:
        lesson, maps = self.lesson, data.inputs[:, 0]
        self.student.write_into(self.network, torch.tensor(maps[data.train[:_MAPS_TO_SCALE_ON]]))
        record = replace(record, recipe="teacher", teacher=lesson.teacher)
        if not record.history:
            return self.network, record
        with torch.no_grad():
            dense = self.network.classifier[: self.network.ends["fc7"] - len(self.network.features)]
            fc7 = np.concatenate([dense(torch.tensor(rows)).numpy() for _, rows in blocks(maps)])
        shared = {
            "fc7": self._shared_neighbours(fc7, data),
            "pool5": self._shared_neighbours(maps, data),
        }
        note(
            f"On {counted(len(data.validation), 'image')} held back, the mean cosine to "
            f"{lesson.teacher} is {record.history[-1]['agreement']:.2f}. Of the teacher's "
            f"{_NEIGHBOURS} nearest neighbours, fc7 finds {shared['fc7']:.0%}, and pool5 "
            f"{shared['pool5']:.0%}."
        )
        marks = {
            *taught_marks(self.job.init),
            *(image_mark(lesson.digests[at]) for at in data.train),
        }
        return self.network, replace(record, shared_neighbours=shared, taught_on=sorted(marks))

    def _shared_neighbours(self, vectors: Floats, data: TrainingData) -> float:
        ours, theirs = (_nearest(one, data) for one in (vectors, self.lesson.targets))
        return float((ours[:, :, None] == theirs[:, None]).any(2).mean())


def _nearest(vectors: Floats, data: TrainingData) -> Ints:
    """For each image held back, among those taught. `search` would load FAISS beside torch."""
    queries = torch.tensor(vectors[data.validation])
    parts = (torch.tensor(rows) for _, rows in blocks(Selected(vectors, data.train)))
    scores = torch.cat([queries @ functional.normalize(rows).T for rows in parts], 1)
    return scores.topk(min(_NEIGHBOURS, len(data.train))).indices.numpy()
