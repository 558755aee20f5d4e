"""What to train, checked before torch is loaded."""

from dataclasses import dataclass
from pathlib import Path

from featx.errors import FeatxError, option, require_at_least, require_choice, some
from featx.images.remote import Location
from featx.labelling.tables import LabelTable
from featx.models.catalogue import MODELS

TRAINABLE = [name for name, model in MODELS.items() if model.trainable]
_RESIZABLE = [name for name, model in MODELS.items() if model.resizable]
RECIPES = ("fast", "paper")
USUAL_SAMPLE, LEAST_SAMPLE, _MOST_SAMPLE = 5000, 10, 50_000


@dataclass(frozen=True)
class Job:
    source: Location
    out: Path
    model: str
    epochs: int
    recipe: str
    size: int
    width: float
    batch_size: int | None
    learning_rate: float | None
    init: Path | None
    freeze: str | None
    unlabelled: bool
    teacher: str | None
    sample: int
    """The most images that a teacher sees."""
    flip: bool
    labels: LabelTable | None
    label_depth: int | None
    exclude: list[str]
    classes: tuple[str, ...] | None
    seed: int
    device: str
    overwrite: bool

    def __post_init__(self) -> None:
        require_choice("trainable model", self.model, TRAINABLE)
        require_choice("recipe", self.recipe, RECIPES)
        require_at_least("epochs", self.epochs, 0)
        require_at_least("seed", self.seed, 0)
        require_at_least("batch_size", 2 if self.batch_size is None else self.batch_size, 2)
        require_at_least("learning_rate", self.learning_rate or 0, 0)
        model, size, width = MODELS[self.model], option("size"), option("width")
        if not model.resizable and (self.size, self.width) != (model.size, 1):
            raise FeatxError(
                f"{size} and {width} are for {some(_RESIZABLE)}; {model.name} is fixed."
            )
        if model.resizable and not (32 <= self.size <= 64 and 0 < self.width <= 4):
            raise FeatxError(f"{model.name} takes a {size} from 32 to 64 and a {width} up to 4.")
        if self.freeze is not None:
            require_choice("part to freeze", self.freeze, ["conv"])
            if self.init is None and self.teacher is None:
                raise FeatxError(
                    f"{option('freeze', 'conv')} needs convolutions to keep: give "
                    f"{option('init', 'FILE')}."
                )
        if self.teacher is not None:
            self._check_teaching()
        elif self.sample != USUAL_SAMPLE:
            raise FeatxError(f"{option('sample')} is for {option('teacher')}.")
        if self.unlabelled and self.recipe == "paper":
            raise FeatxError(
                f"The paper's recipe needs labels. Leave out {option('recipe')} or "
                f"{option('unlabelled', True)}."
            )

    def _check_teaching(self) -> None:
        model, teacher = MODELS[self.model], option("teacher")
        if model.layer != "fc7":
            raise FeatxError(f"{teacher} teaches a layer fc7, and {model.name} has none.")
        if not (self.init or model.pretrained):
            raise FeatxError(
                f"{teacher} keeps a network's convolutions, and {model.name} has no published "
                f"ones. Give {option('init', 'FILE')}, or leave out {option('model')}."
            )
        if self.recipe != "fast":
            raise FeatxError(f"{teacher} has a recipe of its own. Leave out {option('recipe')}.")
        if not LEAST_SAMPLE <= self.sample <= _MOST_SAMPLE:
            raise FeatxError(
                f"{option('sample')} lies between {LEAST_SAMPLE} and {_MOST_SAMPLE:,}, "
                f"not {self.sample}."
            )

    @property
    def checkpoint(self) -> Path:
        return self.out.with_name(f".{self.out.name}.checkpoint")
