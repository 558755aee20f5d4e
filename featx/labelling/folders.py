"""What folder names say about an image: its class, its split and its group."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from featx.errors import FeatxError, option
from featx.labelling.names import clean_label
from featx.labelling.roles import (
    ABOVE_SPLITS,
    CONTAINER,
    SPLITS,
    UNLABELLED,
    WRAPPER,
    infer_roles,
    role_key,
)

_ROWS_THAT_CONVINCE = 4


@dataclass(frozen=True)
class Layout:
    label_depth: int | None = None
    """Which folder names the class: 1 is the first below the source, -1 the image's own."""
    names_classes: bool = True
    """False where the folders are something else, such as camera sites."""
    renamed: dict[str, str] = field(default_factory=dict)
    """Folders whose class has been given another name."""
    roles: dict[str, str] = field(default_factory=dict, compare=False)
    """What `infer_roles` found. It follows from the images, so it is no part of the history."""

    def __post_init__(self) -> None:
        if self.label_depth == 0:
            raise FeatxError(
                f"{option('label_depth')} counts folders from 1, or from -1 for the innermost."
            )

    def __str__(self) -> str:
        if not self.names_classes:
            return "folders are not classes"
        depth = f" at depth {self.label_depth}" if self.label_depth else ""
        names = (f", {folder} as {name}" for folder, name in self.renamed.items())
        return f"folders{depth} are classes{''.join(names)}"

    def over(self, paths: Iterable[str]) -> "Layout":
        """The same rules, with the roles of the folders that hold these images."""
        return replace(self, roles=infer_roles(Counter(path.rpartition("/")[0] for path in paths)))

    def split(self, path: str) -> str:
        return next((role for _, role in reversed(self._folders(path)) if role in SPLITS), "")

    def label(self, path: str) -> str:
        folders = self._folders(path)
        position = self._label_position(folders)
        name = "" if position is None else clean_label(folders[position][0])
        return self.renamed.get(name, name)

    def group(self, path: str) -> str:
        """The first folder that is neither the split, the class nor packaging, such as a site."""
        folders = self._folders(path)
        taken = self._label_position(folders)
        others = (folder for at, folder in enumerate(folders) if at != taken)
        return next((name for name, role in others if role in ("", ABOVE_SPLITS)), "")

    def _folders(self, path: str) -> list[tuple[str, str]]:
        """Each folder's name and role, from the outermost."""
        folders: list[tuple[str, str]] = []
        for depth, name in enumerate(filter(None, path.split("/")[:-1])):
            repeats = self.label_depth is None and folders[-1:] == [(name, "")]
            folders.append(
                (name, CONTAINER if repeats else self.roles.get(role_key(depth, name), ""))
            )
        return folders

    def _label_position(self, folders: list[tuple[str, str]]) -> int | None:
        roles = [role for _, role in folders]
        if not self.names_classes or UNLABELLED in roles:
            return None
        split = max((at for at, role in enumerate(roles) if role in SPLITS), default=-1)
        if self.label_depth is None:
            plain = [at for at, role in enumerate(roles) if not role]
            plain = [at for at in plain if at > split] or plain
            return plain[0] if len(plain) == 1 else None
        # In train/cat/images/x.jpg, the first folder and the last can only mean cat.
        usable = (
            ["", WRAPPER] if split < 0 else ["", ABOVE_SPLITS] if self.label_depth > 0 else [""]
        )
        if self.label_depth > 0:
            onward = range(self.label_depth - 1, len(roles))
        else:
            onward = range(len(roles) + self.label_depth, -1, -1)
        return next((at for at in onward if roles[at] in usable), None)


def folders_are_not_classes(folder_labels: Mapping[str, str], given: Mapping[str, str]) -> bool:
    """Whether the `given` labels show that the folders are something else. Both are by path.

    Corrections use the folders' own names. One new class proves nothing, and nor does a finer
    sorting of one folder. Several new classes in several folders do, unless they are a stray few.
    """
    rows = [
        (folder_labels[path], label) for path, label in given.items() if folder_labels.get(path)
    ]
    folders, labels = {folder for folder, _ in rows}, {label for _, label in rows}
    names = {name.casefold() for name in set(folder_labels.values())}
    if len(labels) < 2 or sum(label.casefold() in names for _, label in rows) >= len(rows) / 4:
        return False
    if len(rows) >= sum(map(bool, folder_labels.values())) / 2:
        return True
    cut_across = len(set(rows)) > min(len(folders), len(labels))
    is_spread = len(folders) >= min(2, len(names - {""}))
    return is_spread and (cut_across or len(rows) >= _ROWS_THAT_CONVINCE)


def how_to_label() -> str:
    return (
        f"Give labels with {option('labels', 'FILE')} (a table of paths and labels), "
        "put the images in one folder per class, or say which folder names the class with "
        f"{option('label_depth', 'N')}."
    )
