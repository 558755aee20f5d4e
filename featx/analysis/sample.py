"""The labelled images of one evaluation, and which of them are the test set."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from featx.analysis.groups import group_numbers
from featx.analysis.snapshot import Snapshot, TooFewLabels
from featx.arrays import Floats, Ints, Mask, Rows, Stacked, gather
from featx.console import counted
from featx.copies.grouping import find_copies, with_edited
from featx.errors import FeatxError, option, some
from featx.fewshot.splits import Pool
from featx.models.catalogue import image_mark

_FEWEST_TO_TEST_ON = 20


class Sample:
    """Each store's features of the same images. Images from a test store come last."""

    def __init__(
        self, snapshots: Sequence[Snapshot], tests: Sequence[Snapshot], group_by: str | None
    ) -> None:
        self.snapshots, self.notes = snapshots, list[str]()
        snapshots[0].require_two_classes()
        firsts, in_test = self._with_test_store(tests) if tests else self._with_own_split()
        self._parts = [firsts] + [
            [whole.at(first.images.paths) for whole, first in zip(stores, firsts, strict=False)]
            for stores in list(zip(snapshots, tests or snapshots, strict=True))[1:]
        ]
        self.tested_store = firsts[-1].store
        self.paths = np.concatenate([part.images.paths for part in firsts])
        labels = np.concatenate([part.images.labels for part in firsts])
        self.classes, numbers = np.unique(labels, return_inverse=True)
        pictured = next((one for one in self._parts if all(part.thumbnails for part in one)), None)
        self.thumbnails = _joined(pictured, lambda part: part.thumbnails) if pictured else None
        if not pictured:
            self.notes.append("Imported vectors have no pixels, so there are no baselines.")
        copies = self._copies(pictured or firsts)
        groups = group_numbers(firsts, group_by, copies) if group_by else copies
        is_taught = self._taught(numbers, copies, in_test | ~in_test.any())
        self.pool = Pool(numbers, copies, groups, in_test, bool(group_by), is_taught)
        if len(crossing := self.paths[self.pool.crossing]):
            self.notes.append(
                f"{counted(len(crossing), 'training image')} left out for having a copy "
                f"{'or a group ' if group_by else ''}among the test images: {some(crossing)}."
            )

    def vectors(self, number: int) -> Rows:
        return _joined(self._parts[number], lambda part: part.vectors)

    def descriptors(self, number: int, *, unlabelled_too: bool) -> Floats:
        """The unlabelled images come after all others."""
        parts = self._parts[number]
        if unlabelled_too:
            paths = self.snapshots[0].outside_test.unlabelled.images.paths
            parts = [*parts, self.snapshots[number].at(paths)] if len(paths) else parts
        rows = _joined(parts, lambda part: part.descriptors)
        return rows if isinstance(rows, np.ndarray) else gather(rows)

    def _with_own_split(self) -> tuple[list[Snapshot], Mask]:
        whole = self.snapshots[0]
        if _can_test(whole, "test"):
            return [whole.labelled], whole.labelled.images.splits == "test"
        if strays := int((whole.labelled.images.splits == "test").sum()):
            self.notes.append(
                f"The test split has only {counted(strays, 'label')}, too few to test on. They are "
                "left out."
            )
        whole.outside_test.require_two_classes(" outside its test folder")
        labelled = whole.outside_test.labelled
        in_val = labelled.images.splits == "val"
        if not _can_test(whole, "val") or in_val.all():
            return [labelled], np.zeros(len(labelled), bool)
        self.notes.append("Testing on the val split, as there is no labelled test split.")
        return [labelled], in_val

    def _with_test_store(self, tests: Sequence[Snapshot]) -> tuple[list[Snapshot], Mask]:
        for own, test in zip(self.snapshots, tests, strict=True):
            if own.store.path == test.store.path:
                raise FeatxError(
                    f"{option('test')} takes another store than {own.store.path.name} itself."
                )
            if own.store.spec.fingerprint != test.store.spec.fingerprint:
                raise FeatxError(
                    f"{option('test')} needs the same features: {own.store.path.name} holds "
                    f"{own.store.spec}, and {test.store.path.name} holds {test.store.spec}. "
                    "Extract both with one model."
                )
        self.snapshots[0].outside_test.require_two_classes(" outside its test folder")
        train, test = self.snapshots[0].outside_test.labelled, tests[0].labelled
        if _can_test(tests[0], "test"):
            self.notes.append(f"Testing on the test split of {test.store.path.name}.")
            test = test.only(test.images.splits == "test")
        is_known = np.isin(test.images.labels, list(set(train.images.labels)))
        if not is_known.any():
            raise TooFewLabels(
                f"No image in {test.store.path.name} has one of the labels to test: "
                f"{some(sorted(set(train.images.labels)))}."
            )
        if foreign := sorted(set(test.images.labels[~is_known])):
            self.notes.append(f"Left out, for having no training label: {some(foreign, 200)}.")
        test = test.only(is_known)
        return [train, test], np.arange(len(train) + len(test)) >= len(train)

    def _taught(self, labels: Ints, copies: Ints, may_test: Mask) -> Mask | bool:
        """The images to keep out of the tests, for every store alike."""
        marked = np.any([np.concatenate(list(map(_were_taught, one))) for one in self._parts], 0)
        is_taught = np.isin(copies, copies[marked])
        if not (count := int((is_taught & may_test).sum())):
            return False
        fresh = labels[may_test & ~is_taught]
        if len(fresh) < _FEWEST_TO_TEST_ON or len(set(fresh)) < 2:
            self.notes.append(
                "Nearly all the test images are ones that the network was taught on, so these "
                "figures hold for such images alone, and new ones will score lower. Label some "
                f"others, or give them with {option('test')}."
            )
            return False
        self.notes.append(
            f"No test uses the {counted(count, 'image')} that a network was taught on, or copies "
            f"of them. That leaves {len(fresh):,}, in {len(set(fresh))} of the classes."
        )
        return is_taught

    def _copies(self, parts: list[Snapshot]) -> Ints:
        if len(parts) == 1:
            return parts[0].near_copies.leaders
        both = parts[0].comparable + parts[1].comparable
        return with_edited(both, find_copies(both)).leaders


def _were_taught(snapshot: Snapshot) -> Mask:
    if not (marks := snapshot.store.taught_on):
        return np.zeros(len(snapshot), bool)
    originals = snapshot.store.originals(snapshot.images.paths)
    return np.array([image_mark(original.digest) in marks for original in originals], bool)


def _can_test(snapshot: Snapshot, split: str) -> bool:
    """Not on a few odd labels, such as in a split that is there to be predicted."""
    labels = snapshot.images.labels[snapshot.images.splits == split]
    given = labels[labels != ""]
    classes = len(set(given))
    is_broad = 2 * classes >= len(set(snapshot.labelled.images.labels))
    signs = [is_broad, len(given) > len(labels) / 2, len(given) >= _FEWEST_TO_TEST_ON]
    return classes > 1 and sum(signs) > 1


def _joined(parts: list[Snapshot], rows_of: Callable[[Snapshot], Rows | None]) -> Rows:
    return reduce(Stacked, [rows for rows in map(rows_of, parts) if rows is not None])
