"""The training loop, for one process or for several under torchrun."""

import gc
import math
import os
import time
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn

from featx import tensorfile
from featx.arrays import Ints
from featx.console import note, progress
from featx.errors import FeatxError, option
from featx.files import atomic, digest_of, file_digest, output
from featx.models.catalogue import TrainingRecord
from featx.models.devices import GpuOutOfMemoryError, is_out_of_memory, torch_device
from featx.training import data
from featx.training.job import Job
from featx.training.lesson import Lesson
from featx.training.recipes import Fast, recipe_for
from featx.training.teaching import Taught


def train(job: Job, lesson: Lesson | None) -> list[dict[str, Any]]:
    """Train, write the weights, and return a row of figures for each epoch."""
    device = torch_device(job.device)
    _join_processes(device)
    recipe = Taught(job, lesson) if lesson else recipe_for(job)
    images = recipe.load()
    if distributed.is_initialized() and len(set(_from_all(images.digest))) > 1:
        raise FeatxError(
            f"The processes find different images or labels in {job.source}. Give every machine "
            "the same files."
        )
    batch_size = job.batch_size or recipe.batch_size(len(images.train))
    while True:
        try:
            return Trainer(recipe, device, images, batch_size).run()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        # Several processes would have to agree on it, and the others are waiting for this one.
        if job.batch_size or batch_size < 4 or distributed.is_initialized():
            raise GpuOutOfMemoryError(
                f"The GPU's memory ran out with batches of {batch_size}. Give a smaller "
                f"{option('batch_size')}, or use {option('device', 'cpu')}."
            )
        batch_size //= 2
        note(f"The GPU's memory ran out. Going on with batches of {batch_size}.")
        gc.collect()  # the last attempt's tensors


class Trainer:
    def __init__(
        self, recipe: Fast, device: torch.device, images: data.TrainingData, batch_size: int
    ) -> None:
        self.job = job = recipe.job
        self.recipe = recipe
        self.device, self.data, self.batch_size = device, images, batch_size
        self.rank, self.processes = 0, 1
        if distributed.is_initialized():
            self.rank, self.processes = distributed.get_rank(), distributed.get_world_size()
        self.history: list[dict[str, Any]] = []

        torch.manual_seed(job.seed)
        self.model = recipe.learner(images, device)
        self.shared = self.model
        if self.processes > 1:
            self.shared = nn.parallel.DistributedDataParallel(self.model)
        learning = [weights for weights in self.model.parameters() if weights.requires_grad]
        self.optimiser = self.recipe.start(learning, self.data.inputs, self.batch_size)
        self.half = _half_precision(self.device) if self.recipe.mixed_precision else None
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.half == torch.float16)
        self.resident = _on_gpu_if_it_fits(self.data, self.device)
        self.identity = digest_of(
            vars(job) | dict.fromkeys(["source", "out", "init", "labels", "device", "overwrite"]),
            job.init and file_digest(job.init),
            self.data.digest,
        )

    def run(self) -> list[dict[str, Any]]:
        self.resume()
        while len(self.history) < self.job.epochs:
            self.run_epoch()
        self.finish()
        return self.history

    def resume(self) -> None:
        """From the furthest checkpoint that any process has, as each may have its own disk."""
        saved = [self._checkpoint()]
        if self.processes > 1:
            epochs = _from_all(len(saved[0].get("history", [])))
            distributed.broadcast_object_list(saved, src=epochs.index(max(epochs)))
        if not saved[0]:
            return
        for name, part in self._stateful().items():
            if saved[0][name]:  # only float16 has a scaler's state
                part.load_state_dict(saved[0][name])
        self.history = saved[0]["history"]
        note(f"Resuming after epoch {len(self.history)}.")

    def _checkpoint(self) -> dict[str, Any]:
        if not self.job.checkpoint.exists():
            return {}
        try:
            saved = torch.load(self.job.checkpoint, map_location="cpu", weights_only=True)
        except Exception:  # unpickling a damaged file raises all kinds
            saved = {}
        if saved.get("identity") != self.identity:
            note("Leaving aside a checkpoint that is from other options or images, or damaged.")
            return {}
        return saved

    def run_epoch(self) -> None:
        epoch, started = len(self.history), time.perf_counter()
        # Seeded by the epoch, so that a resumed run draws what an unbroken one would have.
        random = np.random.default_rng([self.job.seed, epoch])
        order = random.permutation(self.data.train)
        torch.manual_seed(int(random.integers(2**31)) + self.rank)
        steps = max(1, len(order) // max(self.batch_size, 2 * self.processes))
        self.recipe.begin_epoch(self.model)
        totals = torch.zeros(4, device=self.device)
        with progress(f"Epoch {epoch + 1}/{self.job.epochs}", len(order)) as bar:
            for step, batch in enumerate(np.array_split(order, steps)):
                rate = self.recipe.rate((epoch + step / steps) / self.job.epochs, self.history)
                totals += self._step(batch[self.rank :: self.processes], rate)
                if step % 20 == 0 or step == steps - 1:  # reading the loss stalls a GPU
                    self._stop_unless_finite(totals, epoch)
                bar.update(len(batch))
        speed = len(order) / (time.perf_counter() - started)
        loss, top1, _ = self._means(totals)
        val_loss, val_top1, val_top5 = self._validate()
        further = self.recipe.further_figures(val_loss)
        self.history.append(
            {
                "epoch": epoch + 1,
                "loss": loss,
                "top1": top1,
                "val_loss": val_loss,
                "val_top1": val_top1,
                "val_top5": val_top5,
                **further,
                "learning_rate": rate,
                "images_per_second": round(speed, 1),
                "seconds": round(time.perf_counter() - started, 2),
            }
        )
        if self.rank == 0 and epoch + 1 < self.job.epochs:
            state = {name: part.state_dict() for name, part in self._stateful().items()}
            with atomic(self.job.checkpoint) as partial, partial.open("wb") as file:
                torch.save(state | {"identity": self.identity, "history": self.history}, file)
        held_out = f", validation top-1 {val_top1:.1%}, top-5 {val_top5:.1%}" if val_loss else ""
        held_out += "".join(f", {name} {value:.3f}" for name, value in further.items())
        note(
            f"Epoch {epoch + 1}/{self.job.epochs}: loss {loss:.3f}, top-1 {top1:.1%}{held_out}, "
            f"{speed:,.0f} images/s"
        )

    def finish(self) -> None:
        if self.rank == 0:
            job = self.job
            record = TrainingRecord(
                model=job.model,
                size=job.size,
                width=job.width,
                outputs=self.recipe.outputs(len(self.data.classes)),
                classes=[] if job.unlabelled else self.data.classes,
                recipe="contrastive" if job.unlabelled else job.recipe,
                seed=job.seed,
                history=self.history,
            )
            network, record = self.recipe.result(self.data, record)
            arrays = {name: t.cpu().numpy() for name, t in network.state_dict().items()}
            if not all(np.isfinite(array).all() for array in arrays.values()):
                raise _diverged(len(self.history))
            with output(job.out, job.overwrite) as partial:
                partial.write_bytes(tensorfile.encode("weights", arrays, asdict(record)))
            job.checkpoint.unlink(missing_ok=True)
        if self.processes > 1:
            distributed.barrier()
            distributed.destroy_process_group()

    def _step(self, batch: Ints, rate: float) -> Tensor:
        images, labels = self._fetch(batch)
        outputs = self._forward(self.shared, self.recipe.augment(images))
        logits, targets = self.recipe.scores(outputs, labels)
        loss = self.recipe.loss(logits, targets)
        for group in self.optimiser.param_groups:
            group["lr"] = rate
        self.optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return _tally(loss.detach(), logits.detach(), targets)

    @torch.no_grad()
    def _validate(self) -> tuple[float | None, ...]:
        self.model.eval()
        totals = torch.zeros(4, device=self.device)
        mine = self.data.validation[self.rank :: self.processes]
        for start in range(0, len(mine), self.batch_size):
            images, labels = self._fetch(mine[start : start + self.batch_size])
            views = [
                self.recipe.scores(self._forward(self.model, view), labels)
                for view in self.recipe.test_views(images)
            ]
            targets = views[0][1]
            totals += _tally(*self.recipe.validation([view for view, _ in views], targets), targets)
        return self._means(totals)

    def _fetch(self, batch: Ints) -> tuple[Tensor, Tensor]:
        if self.resident is None:
            inputs = torch.from_numpy(self.data.inputs[batch]).to(self.device, non_blocking=True)
        else:
            inputs = self.resident[torch.from_numpy(batch)]
        labels = torch.from_numpy(self.data.labels[batch]).to(self.device, non_blocking=True)
        return self.recipe.as_floats(inputs), labels

    def _forward(self, model: nn.Module, images: Tensor) -> Tensor:
        if images.ndim == 4:
            images = images.contiguous(memory_format=torch.channels_last)
        with torch.autocast(self.device.type, self.half, enabled=self.half is not None):
            return model(images).float()

    def _means(self, totals: Tensor) -> tuple[float | None, ...]:
        """Loss, top-1 and top-5 over all processes."""
        totals = totals.clone()
        if self.processes > 1:
            distributed.all_reduce(totals)
        *sums, count = totals.tolist()
        return tuple(round(value / count, 5) if count else None for value in sums)

    def _stop_unless_finite(self, totals: Tensor, epoch: int) -> None:
        if not math.isfinite(self._means(totals)[0] or 0):
            raise _diverged(epoch + 1)

    def _stateful(self) -> dict[str, Any]:
        return {"network": self.model, "optimiser": self.optimiser, "scaler": self.scaler}


def _diverged(epoch: int) -> FeatxError:
    return FeatxError(
        f"Training stopped in epoch {epoch}: the loss is not finite. No weights were written. "
        f"Try a lower {option('learning_rate')}."
    )


def _tally(loss: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
    """Summed loss, top-1 hits, top-5 hits, and the number of rows."""
    hits = logits.topk(min(5, logits.shape[1])).indices == targets[:, None]
    count = loss.new_full((), len(targets))
    return torch.stack([loss * count, hits[:, 0].sum(), hits.sum(), count])


def _join_processes(device: torch.device) -> None:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        if distributed.get_rank():
            os.environ["FEATX_QUIET"] = "1"


def _from_all(value: Any) -> list[Any]:
    values = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


def _half_precision(device: torch.device) -> torch.dtype | None:
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    # Other processors emulate bfloat16, more slowly than they compute float32.
    is_native = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)  # private, so it may go
    return torch.bfloat16 if is_native() else None


def _on_gpu_if_it_fits(images: data.TrainingData, device: torch.device) -> Tensor | None:
    if device.type != "cuda" or images.inputs.nbytes > min(torch.cuda.mem_get_info()[0] / 4, 2**32):
        return None
    return torch.from_numpy(np.array(images.inputs)).to(device)
