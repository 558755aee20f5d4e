"""The recipes: what the images look like, what is minimised, and how fast."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from featx.arrays import Pixels
from featx.images.view import View
from featx.models.catalogue import IMAGENET_MEAN, MODELS, TrainingRecord
from featx.models.loading import Normalise
from featx.models.networks import Network, stored_side
from featx.training import augment
from featx.training.data import TrainingData, load
from featx.training.job import Job
from featx.training.start import first_network


class Fast:
    """AdamW on one rising and falling cycle, with zoomed crops, in mixed precision."""

    mixed_precision = True
    learning_rate = 3e-3

    def __init__(self, job: Job) -> None:
        self.job = job

    def load(self) -> TrainingData:
        return load(self.job, self.view())

    def learner(self, data: TrainingData, device: torch.device) -> nn.Module:
        """What the loop trains."""
        self.network = first_network(self.job, self.outputs(len(data.classes)))
        learner = nn.Sequential(Normalise(IMAGENET_MEAN, MODELS[self.job.model].std), self.network)
        return learner.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def begin_epoch(self, learner: nn.Module) -> None:
        learner.train()
        self.network.features.train(not self.job.freeze)

    def as_floats(self, inputs: Tensor) -> Tensor:
        return inputs.permute(0, 3, 1, 2).float()

    def further_figures(self, val_loss: float | None) -> dict[str, float]:
        """For an epoch's row."""
        return {}

    def result(self, data: TrainingData, record: TrainingRecord) -> tuple[Network, TrainingRecord]:
        """What the weights file is to hold."""
        return self.network, record

    def view(self) -> View:
        return View.square(self.job.size)

    def outputs(self, classes: int) -> int:
        return classes

    def batch_size(self, images: int) -> int:
        # A small folder needs small batches, or it gets too few steps to learn.
        return min(128, max(16, images // 30))

    def start(
        self, parameters: list[nn.Parameter], pixels: Pixels, batch_size: int
    ) -> torch.optim.Optimizer:
        self.peak = self.job.learning_rate or self.full_rate() * min(1, batch_size / 128)
        groups = [
            {"params": [p for p in parameters if p.ndim > 1], "weight_decay": 0.1},
            {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0},
        ]
        return torch.optim.AdamW(groups, self.peak, fused=True)

    def full_rate(self) -> float:
        return self.learning_rate / MODELS[self.job.model].learning_rate_divisor

    def rate(self, done: float, history: list[dict[str, Any]]) -> float:
        """The learning rate when the share `done` of the run is over."""
        return self.peak * min(0.02 + done / 0.15, 1, (1 - done) / 0.7)

    def augment(self, images: Tensor) -> Tensor:
        return augment.zoomed_crop(images, self.job.size, 0.55, self.job.flip)

    def test_views(self, images: Tensor) -> list[Tensor]:
        return [images]

    def scores(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Logits, and the column that is right in each row."""
        return outputs, labels

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, targets, label_smoothing=0.1)

    def validation(self, views: list[Tensor], targets: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and the logits, from those of each test view."""
        logits = torch.stack([view.log_softmax(1) for view in views]).logsumexp(0)
        return functional.cross_entropy(logits, targets), logits


class Paper(Fast):
    """Krizhevsky, Sutskever and Hinton's recipe of 2012."""

    mixed_precision = False
    learning_rate = 0.01
    _PATIENCE = 3

    def view(self) -> View:
        side = stored_side(self.job.size)
        return View.square(side, side)

    def batch_size(self, images: int) -> int:
        return 128

    def start(
        self, parameters: list[nn.Parameter], pixels: Pixels, batch_size: int
    ) -> torch.optim.Optimizer:
        self.peak = self.job.learning_rate or self.learning_rate
        self.colour_axes = augment.colour_axes(pixels)
        return torch.optim.SGD(parameters, self.peak, momentum=0.9, weight_decay=5e-4)

    def rate(self, done: float, history: list[dict[str, Any]]) -> float:
        # Read from the history, so that a resumed run needs no scheduler's state.
        rate, best, waited = self.peak, math.inf, 0
        for epoch in history:
            loss = epoch["val_loss"] or epoch["loss"]
            best, waited = (loss, 0) if loss < best else (best, waited + 1)
            if waited == self._PATIENCE:
                rate, waited = rate / 10, 0
        return rate

    def augment(self, images: Tensor) -> Tensor:
        crops = augment.plain_crop(images, self.job.size, self.job.flip)
        return augment.pca_colour_noise(crops, self.colour_axes)

    def test_views(self, images: Tensor) -> list[Tensor]:
        return augment.ten_crops(images, self.job.size, self.job.flip)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, targets)


class Contrastive(Fast):
    """No labels: each of two altered views of an image must pick out the other, as in SimCLR."""

    _TEMPERATURE = 0.2

    def outputs(self, classes: int) -> int:
        return 128

    def augment(self, images: Tensor) -> Tensor:
        crops = augment.zoomed_crop(images.repeat(2, 1, 1, 1), self.job.size, 0.25, self.job.flip)
        return augment.colour_jitter(crops, 0.4, grey_share=0.2)

    def test_views(self, images: Tensor) -> list[Tensor]:
        return [self.augment(images)]

    def scores(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        directions = functional.normalize(outputs)
        logits = (directions @ directions.T / self._TEMPERATURE).fill_diagonal_(-1e4)
        return logits, torch.arange(len(outputs), device=outputs.device).roll(len(labels))

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, targets)


def recipe_for(job: Job) -> Fast:
    return Contrastive(job) if job.unlabelled else {"fast": Fast, "paper": Paper}[job.recipe](job)
