"""The models that featx knows. Nothing here imports torch."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from featx.errors import FeatxError, option, require_choice, some
from featx.files import PathLike

DEFAULT_MODEL = "alexnet"
DEFAULT_TRAINED_MODEL = "alexnet-small"
WORDS_MODEL = "siglip"
WEIGHTS_FILE, CONFIG_FILE, TOKENIZER_FILE = "model.safetensors", "config.json", "spiece.model"
FOLDER_FILES = WEIGHTS_FILE, CONFIG_FILE, TOKENIZER_FILE
"""What transformers saves of a model that takes words."""
_MIN_SIZE, _MAX_SIZE = 32, 1024
_SIZE_SUFFIX = re.compile(r"(.+?)\s*@\s*(\d{1,9})")
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_PIXEL_SCALE = (1 / 255, 1 / 255, 1 / 255)  # LRN's constants assume inputs from 0 to 255


@dataclass(frozen=True)
class Model:
    name: str
    summary: str
    size: int | None
    """The input's side in pixels. None leaves it to timm."""
    layer: str = "fc7"
    view: str = "whole"
    std: tuple[float, ...] = IMAGENET_STD
    url: str | None = None
    timm_name: str | None = None
    licence: str = ""
    batch_size: int = 64
    """Images in one call of the CPU engine. Dense layers want many rows."""
    resizable: bool = False
    """Training may choose its input size and its width."""
    he_init: bool = True
    """torch's own first weights suit only batch norm and tanh."""
    learning_rate_divisor: float = 15
    """Without batch norm a network dies at a high rate, and a wide one sooner."""
    hub_id: str | None = None
    """For a model that transformers builds."""
    takes_words: bool = False
    requested_size: int | None = field(default=None, repr=False)
    """The input's side, in place of the one that the weights are for. `name` ends in it."""

    @property
    def base_name(self) -> str:
        return split_size(self.name)[0]

    def with_size(self, size: int | None) -> "Model":
        """Return this model under the name NAME@SIZE, or unchanged if `size` is None."""
        if size is None:
            return self
        if self.requested_size not in (None, size):
            raise FeatxError(f"{self.name} and {option('size', size)} disagree. Give one of them.")
        return replace(self, name=f"{self.base_name}@{size}", requested_size=require_size(size))

    @property
    def pretrained(self) -> bool:
        return bool(self.url or not self.trainable)

    @property
    def trainable(self) -> bool:
        return not (self.timm_name or self.hub_id)


@dataclass(frozen=True)
class TrainingRecord:
    """What a weights file from `featx train` says about itself."""

    model: str
    size: int
    width: float
    outputs: int
    classes: list[str]
    recipe: str
    seed: int
    history: list[dict[str, Any]]
    teacher: str | None = None
    shared_neighbours: dict[str, float] = field(default_factory=dict)
    """By layer, the share of the teacher's nearest neighbours that it finds for new images."""
    taught_on: list[str] = field(default_factory=list)
    """The `image_mark` of each image whose teacher's vector the network has learned."""


def image_mark(digest: bytes) -> str:
    return digest[:6].hex()


def _timm(name: str, summary: str, timm_name: str, size: int | None, licence: str) -> Model:
    # One image at a time stays within the processor's cache.
    return Model(
        name, summary, size, "pool", "crop", timm_name=timm_name, licence=licence, batch_size=1
    )


MODELS = {
    model.name: model
    for model in (
        Model(
            "alexnet",
            "torchvision's AlexNet, trained on ImageNet",
            224,
            url="https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
            licence="torchvision's terms",
        ),
        _timm(
            "dinov2",
            "DINOv2 ViT-S/14, accurate with few labels",
            "vit_small_patch14_dinov2.lvd142m",
            224,
            "Apache-2.0",
        ),
        Model(
            WORDS_MODEL,
            "SigLIP ViT-B/16, which also takes words",
            224,
            "pool",
            licence="Apache-2.0",
            batch_size=1,
            hub_id="google/siglip-base-patch16-224",
            takes_words=True,
        ),
        _timm("resnet18", "ResNet-18, trained on ImageNet", "resnet18.a1_in1k", 224, "Apache-2.0"),
        _timm("resnet50", "ResNet-50, trained on ImageNet", "resnet50.a1_in1k", 224, "Apache-2.0"),
        Model(
            "alexnet-small",
            "A narrow AlexNet that trains on a CPU",
            32,
            resizable=True,
            he_init=False,
            learning_rate_divisor=1,
        ),
        Model("alexnet-paper", "The 2012 network, with groups and LRN", 227, std=_PIXEL_SCALE),
        Model("alexnet-ungrouped", "The 2012 network without groups", 227, std=_PIXEL_SCALE),
        Model(
            "alexnet-mini",
            "The 2012 widths and LRN at 32 px",
            32,
            std=_PIXEL_SCALE,
            learning_rate_divisor=6,
        ),
        Model(
            "lenet5",
            "LeNet-5, on grey images",
            32,
            layer="fc4",
            he_init=False,
            learning_rate_divisor=1,
        ),
    )
}


def require_size(size: int) -> int:
    if not _MIN_SIZE <= size <= _MAX_SIZE:
        raise FeatxError(f"{option('size')} must be in [{_MIN_SIZE}, {_MAX_SIZE}]; got {size}.")
    return size


def split_size(name: str) -> tuple[str, int | None]:
    """Split NAME@SIZE. The size is None if `name` has no such suffix."""
    match = _SIZE_SUFFIX.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, None)


def find_model(name: str) -> Model:
    name, size = split_size(name)
    if name.startswith("timm/"):
        model = _timm(name, "A timm model", name.removeprefix("timm/"), None, "see its model card")
    else:
        require_choice("model", name, [*MODELS, "timm/NAME"])
        model = MODELS[name]
    return model.with_size(size)


def training_record(weights: Path | None) -> TrainingRecord | None:
    """None for a checkpoint from another program."""
    from featx import tensorfile

    if weights is None:
        return None
    if not weights.is_file():
        raise FeatxError(f"The weights file {weights} does not exist.")
    metadata = tensorfile.read_metadata(weights, "weights") if is_safetensors(weights) else None
    return TrainingRecord(**metadata) if metadata else None


def taught_marks(weights: PathLike | None) -> list[str]:
    record = training_record(Path(weights)) if weights and Path(weights).is_file() else None
    return record.taught_on if record else []


def is_safetensors(weights: Path) -> bool:
    with weights.open("rb") as file:
        return file.read(9)[8:] == b"{"


def model_of(name: str | None, weights: Path | None, otherwise: str = DEFAULT_MODEL) -> Model:
    """The model that the options and the weights file name between them."""
    if weights and (weights / CONFIG_FILE).is_file():
        declared: str | None = WORDS_MODEL
    else:
        record = None if name and find_model(name).takes_words else training_record(weights)
        declared = record.model if record else None
    if name and declared and split_size(name)[0] != declared:
        raise FeatxError(
            f"{weights} holds {declared} weights, not {name}. Leave out {option('model')}."
        )
    return find_model(name or declared or otherwise)


def weights_path(model: Model, given: Path | None) -> Path | None:
    """The weights file or, for a model that takes words, the folder that has all its files."""
    if given is None or not model.takes_words:
        return given
    if not given.exists():
        raise FeatxError(f"The weights {given} do not exist.")
    folder = given.parent if given.name == WEIGHTS_FILE else given
    if missing := [name for name in FOLDER_FILES if not (folder / name).is_file()]:
        raise FeatxError(
            f"{model.name} takes a folder in which transformers saved a model and its tokenizer, "
            f"and {folder} lacks {some(missing)}."
        )
    return folder
