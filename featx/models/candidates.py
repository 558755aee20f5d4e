"""Models as `compare` and `train --teacher` take them: NAME or FILE, then [@SIZE][:LAYER]."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from featx.errors import FeatxError, option
from featx.files import PathLike
from featx.models.catalogue import DEFAULT_MODEL, MODELS, find_model, model_of, split_size

USUAL_CANDIDATES = "alexnet:pool5,alexnet:fc6,alexnet:fc7,resnet50,dinov2"
_WITH_LAYER = re.compile(r"(.{2,}?)\s*:\s*([\w.]+)")  # one letter before the colon is a drive


@dataclass(frozen=True)
class Candidate:
    name: str
    """The model's, or that of the file which was given in its place."""
    model: str
    weights: Path | None
    layer: str

    @classmethod
    def parse(cls, typed: PathLike, default_size: int | None = None) -> "Candidate":
        source, size, layer = split_candidate(typed)
        if is_model_name(source):
            model, file = find_model(source.lower()), None
        else:
            file = Path(source).expanduser()
            if not file.exists() and not file.suffix and len(file.parts) == 1:
                find_model(source)  # which names the likeliest one
            model = model_of(None, file)
        model = model.with_size(default_size if size is None else size)
        name = model.name.replace(model.base_name, file.name, 1) if file else model.name
        return cls(name, model.name, file, layer or model.layer)

    @property
    def title(self) -> str:
        return f"{self.name} {self.layer}"


def split_candidate(typed: PathLike) -> tuple[str, int | None, str]:
    """Return the name or file, the size or None, and the layer or ""."""
    text = str(typed).strip()
    parts = _WITH_LAYER.fullmatch(text)
    source, layer = (parts[1], parts[2].lower()) if parts else (text, "")
    return (source, None, layer) if Path(source).is_file() else (*split_size(source), layer)


def replace_source(typed: str, file: Path) -> str:
    """Return `typed` with `file` in place of its name or file."""
    _, size, layer = split_candidate(typed)
    return f"{file}{f'@{size}' * (size is not None)}:{layer}".removesuffix(":")


def is_model_name(source: str) -> bool:
    return source.lower() in MODELS or source.lower().startswith("timm/")


def listed(models: PathLike | Iterable[PathLike]) -> list[str]:
    """Commas part the names in a string. A file's own name may hold one."""
    entries: list[str] = []
    for item in [models] if isinstance(models, str | Path) else models:  # type: ignore[union-attr]
        file = Path(split_candidate(item)[0])
        is_file = file.suffix and file.exists()
        entries += [str(item)] if is_file else filter(str.strip, str(item).split(","))
    return entries


def candidates(
    models: PathLike | Iterable[PathLike], weights: PathLike | None, size: int | None
) -> list[Candidate]:
    """`weights` go to the only model, or else to the one that their file is for.

    `size` is for the models that name none.
    """
    found = [Candidate.parse(typed, size) for typed in listed(models)]
    if not found:
        raise FeatxError(f"{option('models')} needs at least one, such as alexnet:pool5,dinov2.")
    if weights is not None:
        file, names = (
            Path(weights).expanduser(),
            {split_size(one.model)[0] for one in found if not one.weights},
        )
        owner = model_of(None, file, min(names) if len(names) == 1 else DEFAULT_MODEL).name
        if owner not in names:
            raise FeatxError(
                f"{option('weights')} is taken to be for {owner}, which {option('models')} lacks."
            )
        takes = [split_size(one.model)[0] == owner and not one.weights for one in found]
        found = [
            replace(one, weights=file) if yes else one
            for one, yes in zip(found, takes, strict=True)
        ]
    distinct = {(one.model, one.weights and one.weights.resolve(), one.layer): one for one in found}
    return _with_distinct_names(list(distinct.values()))


def _with_distinct_names(found: list[Candidate]) -> list[Candidate]:
    """Files of one name are told apart by their paths."""
    return [
        replace(one, name=f"{one.weights}{one.model.removeprefix(split_size(one.model)[0])}")
        if any(other.name == one.name and other.weights != one.weights for other in found)
        else one
        for one in found
    ]
