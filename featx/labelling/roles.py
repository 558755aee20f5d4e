"""Which folders of a data set are splits or mere packaging, judged by their names and siblings."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

SPLITS = ("train", "val", "test")
UNLABELLED = "unlabelled"
WRAPPER = "wrapper"
"""Round the whole data set, as an archive unpacks."""
CONTAINER = "container"
"""Round one folder's images, such as `images`."""
ABOVE_SPLITS = "above splits"
"""One of several folders whose splits have classes of their own."""
_SPLIT_HEADINGS = ("split", "subset", "partition", "set", "data set", "dataset", "usage")
_TO_PREDICT = "to predict"
_FEW_STRAYS = 3

_KINDS = {
    word: kind
    for kind, words in {
        "train": "train training",
        "val": "val valid validation validate dev eval evaluation",
        "test": "test testing",
        _TO_PREDICT: "pred predict prediction inference",
        UNLABELLED: "unlabelled unlabeled unsorted uncategorised uncategorized "
        "unannotated tosort tolabel",
    }.items()
    for word in words.split()
}
_PACKAGING = "image images img imgs photos pictures pics set data dataset files folder jpg jpeg png"
_FILLERS = frozenset(_PACKAGING.split())
_CONTAINERS = _FILLERS | {"all", "unknown", "jpegimages"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")
_JOINED = re.compile(rf"({'|'.join(_KINDS)})({'|'.join(_FILLERS)})")
_CAMERA_FOLDER = re.compile(r"dcim|(19|20)\d\d([-_.]?\d\d){0,2}", re.I)

Folder = tuple[str, ...]


class _Name(NamedTuple):
    kind: str
    """Such as "test" for `seg_test_images`, or ""."""
    qualifier: tuple[str, ...]
    """The words that say something else: `seg`."""
    has_filler: bool


def role_key(depth: int, name: str) -> str:
    """By depth and not by path, so that there are few however many folders there are."""
    return f"{depth}/{name}"


def split_named(name: str) -> str:
    """The split that a file's or a folder's name mentions, or ""."""
    return kind if (kind := _parsed(name).kind) in SPLITS else ""


def stated_split(cells: Mapping[str, str]) -> str:
    """The split that a table's row gives, by its cells under lower-case headings."""
    return next(filter(None, (split_named(cells.get(name, "")) for name in _SPLIT_HEADINGS)), "")


def infer_roles(image_counts: Mapping[str, int]) -> dict[str, str]:
    """The role of each folder that has one, from the number of images directly in each."""
    tree = _Tree(image_counts)
    return {role_key(len(folder) - 1, folder[-1]): role for folder, role in sorted(tree.roles())}


@lru_cache(maxsize=4096)
def _parsed(name: str) -> _Name:
    words: list[str] = []
    for word in map(str.casefold, _WORD.findall(re.sub(r"(?i)(?<![a-z])(to)[ _-]", r"\1", name))):
        words += joined.groups() if (joined := _JOINED.fullmatch(word)) else [word]
    kinds = {_KINDS[word] for word in words if word in _KINDS}
    qualifier = tuple(word for word in words if word not in _KINDS and word not in _FILLERS)
    kind = "train" if kinds == {"train", "val"} else kinds.pop() if len(kinds) == 1 else ""
    return _Name(kind, qualifier, not _FILLERS.isdisjoint(words))


class _Tree:
    def __init__(self, image_counts: Mapping[str, int]) -> None:
        self.images: Counter[Folder] = Counter()
        self.below: Counter[Folder] = Counter()
        children: dict[Folder, set[str]] = defaultdict(set)
        for path, count in image_counts.items():
            folder = tuple(filter(None, path.split("/")))
            self.images[folder] += count
            for depth, name in enumerate(folder):
                children[folder[:depth]].add(name)
                self.below[folder[: depth + 1]] += count
        self.children = dict(children)
        self.with_siblings = {
            (len(parent), name)
            for parent, names in children.items()
            if len(names) > 1
            for name in names
        }
        self.sharing_classes = self._sharing_classes()
        self.has_training_split = any(
            folder in self.sharing_classes or not _parsed(folder[-1]).qualifier
            for folder in self.children
            if folder and split_named(folder[-1]) == "train" and self._classes(folder)
        )

    def roles(self) -> Iterator[tuple[Folder, str]]:
        top, named = self._top(), set[tuple[int, str]]()
        for parent in sorted(self.children, key=len):
            in_split = not named.isdisjoint(enumerate(parent))
            for name, role in self._roles_within(parent, parent == top, in_split):
                yield (*parent, name), role
                if role in SPLITS:
                    named.add((len(parent), name))
        splits = {
            folder[: depth + 1]
            for folder in self.images
            for depth, _ in named.intersection(enumerate(folder))
        }
        above = {split[:end] for split in splits for end in range(1, len(split))} - splits
        has_classes = any(map(self._classes, splits))
        ways_down = Counter(folder[:-1] for folder in above)
        for folder in (above | {top[:end] for end in range(1, len(top) + 1)}) - splits:
            if ways_down[folder[:-1]] < 2:
                yield folder, WRAPPER
            elif has_classes or self._is_container_name(folder):
                yield folder, ABOVE_SPLITS

    def _sharing_classes(self) -> set[Folder]:
        """Folders such as `train_augmented` and `public_test` that hold the same classes."""
        named = (folder for folder in self.children if folder and split_named(folder[-1]))
        classes, kinds = {folder: self._classes(folder) for folder in named}, defaultdict(set)
        for folder, names in classes.items():
            for name in names:
                kinds[name].add(split_named(folder[-1]))
        return {one for one in classes if any(len(kinds[name]) > 1 for name in classes[one])}

    def _top(self) -> Folder:
        """The folder in which the data set begins."""
        top: Folder = ()
        while name := self._main_folder(top):
            if split_named(name) and not _parsed(name).qualifier:
                return top
            if _CAMERA_FOLDER.fullmatch(name):
                return ()
            top = (*top, name)
        return top if len(self._sorted_into(top)) > 1 and not self._is_mostly_loose(top) else ()

    def _main_folder(self, parent: Folder) -> str | None:
        """The one folder that holds everything but a few strays, such as a cover picture."""
        sizes = {name: self.below[*parent, name] for name in self._sorted_into(parent)}
        main = max(sizes, key=sizes.__getitem__, default=None)
        if main is None or any((*parent, name) in self.children for name in sizes.keys() - {main}):
            return None
        strays = sum(sizes.values()) - sizes[main] + self.images[parent]
        is_flat = (*parent, main) not in self.children
        return main if _are_few(strays, sizes[main]) and not (is_flat and len(sizes) > 1) else None

    def _is_mostly_loose(self, folder: Folder) -> bool:
        return not _are_few(self.images[folder], self.below[folder] - self.images[folder])

    def _sorted_into(self, folder: Folder) -> list[str]:
        names = self.children.get(folder, ())
        return [name for name in names if _parsed(name)[:2] != (UNLABELLED, ())]

    def _roles_within(
        self, parent: Folder, is_top: bool, in_split: bool
    ) -> Iterator[tuple[str, str]]:
        names = {name: _parsed(name) for name in self.children[parent]}
        kinds = defaultdict(set)
        for parsed in names.values():
            if parsed.kind in SPLITS:
                kinds[parsed.qualifier].add(parsed.kind)
        if in_split and not all(parsed.kind for parsed in names.values()):
            kinds.clear()  # these are classes
        has_pair = any(len(found) > 1 for found in kinds.values())
        is_alone = len(self._sorted_into(parent)) == 1
        with_filler = sum(parsed.has_filler for parsed in names.values())
        splits = [name for name in names if has_pair and not in_split and split_named(name)]
        classes = set().union(*(self._classes((*parent, name)) for name in splits))

        def is_split(folder: Folder, name: _Name) -> bool:
            if len(kinds.get(name.qualifier, ())) > 1:
                return True
            if in_split:
                return False
            if folder in self.sharing_classes or (name.kind != "train" and self.has_training_split):
                return True
            # `train` beside `car` is a class, but `test_images` beside it is not.
            stands_out = name.kind != "train" and name.has_filler and with_filler == 1
            is_plain = is_top and not name.qualifier
            return is_plain and (is_alone or stands_out or bool(self._classes(folder)))

        for name, parsed in names.items():
            is_plain = not parsed.qualifier or parsed.qualifier in kinds
            if (parsed.kind == UNLABELLED and is_plain) or (
                parsed.kind == _TO_PREDICT and has_pair
            ):
                yield name, UNLABELLED
            elif parsed.kind in SPLITS and is_split((*parent, name), parsed):
                yield name, parsed.kind
            elif self._is_container((*parent, name), in_split):
                yield name, CONTAINER
            elif classes and name not in classes and (*parent, name) not in self.children:
                yield name, UNLABELLED  # such as `samples`

    def _classes(self, folder: Folder) -> set[str]:
        """What its classes would be, if it were a split."""
        names = self.children.get(folder, set())
        if len(names) == 1 and self._is_container(inside := (*folder, *names), in_split=True):
            return self._classes(inside)
        return names

    def _is_container(self, folder: Folder, in_split: bool) -> bool:
        """`photos` is a class if it has a sibling anywhere, such as `drawings`."""
        if (len(folder) - 1, folder[-1]) in self.with_siblings:
            return False
        kind = split_named(folder[-1])
        repeats_split = bool(kind) and len(folder) > 1 and kind == split_named(folder[-2])
        if repeats_split or self._is_container_name(folder):
            return True
        return in_split and not self.images[folder] and bool(self._classes(folder))

    @staticmethod
    def _is_container_name(folder: Folder) -> bool:
        return folder[-1].casefold() in _CONTAINERS


def _are_few(strays: int, others: int) -> bool:
    return strays < others and strays <= max(_FEW_STRAYS, others / 10)
