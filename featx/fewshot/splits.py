"""Which images train and which test. Copies and named groups never lie on both sides."""

from dataclasses import dataclass

import numpy as np

from featx.arrays import Ints, Mask, rank_within

FOLDS = 5
_QUERIES_PER_WAY = 15
_FEWEST_FOR_ONE_FOLD = 1500


@dataclass(frozen=True)
class Split:
    train: Ints
    test: Ints
    named: Ints | None = None
    """With nothing to train on, the classes to choose among."""


@dataclass(frozen=True)
class Pool:
    """The labelled images. Every array has one entry for each."""

    labels: Ints
    copies: Ints
    """Equal for copies of one picture."""
    groups: Ints
    """Equal for images that must stay on one side: copies, and what the user grouped."""
    in_test: Mask
    """In the user's own test split."""
    grouped: bool
    is_taught: Mask | bool = False
    """A network has learned this image's vector from a teacher, so it would flatter a test."""

    @property
    def crossing(self) -> Mask:
        """Outside the test folder, but in a group with an image inside it."""
        return ~self.in_test & np.isin(self.groups, self.groups[self.in_test])

    def draw(self, shots: int, seed: int, ways: int | None = None) -> Split | None:
        """`shots` images of each class that has enough, or of `ways` of them. None if few do."""
        random = np.random.default_rng(seed)
        if not shots:
            tested = np.flatnonzero(self.in_test | ~self.in_test.any())
            split: Split | None = Split(tested[:0], tested, np.unique(self.labels))
            return self._episode(split, ways, random) if split and ways else split
        if self.in_test.any():
            may_train, may_test = ~self.in_test & ~self.crossing, self.in_test
        elif self.grouped:
            # Drawing from every group would leave none to test on.
            may_test = self._folds(3, random) == seed % min(3, len(np.unique(self.groups)))
            may_train = ~may_test
        else:
            may_train = may_test = np.ones(len(self.labels), bool)
        needed = shots + int(may_train is may_test)
        train = draw_shots(self.labels, self.copies, shots, random, among=may_train, needed=needed)
        split = self._split(train, may_test)
        return self._episode(split, ways, random) if split and ways else split

    def _episode(self, split: Split, ways: int, random: np.random.Generator) -> Split | None:
        if len(classes := np.unique(self.labels[split.test])) < ways:
            return None
        chosen = random.choice(classes, ways, replace=False)
        train, test = (
            side[np.isin(self.labels[side], chosen)] for side in (split.train, split.test)
        )
        test = random.permutation(test)
        test = np.sort(test[rank_within(self.labels[test]) < _QUERIES_PER_WAY])
        return Split(train, test, None if split.named is None else np.sort(chosen))

    def quick_validation(self, seed: int) -> list[Split]:
        """`cross_validation`, but of many labels one fold, which gets a group of each class."""
        splits = self.cross_validation(seed)
        if len(self.labels) < _FEWEST_FOR_ONE_FOLD or len(splits) < 2:
            return splits
        tested = np.concatenate([split.test for split in splits])
        firsts = tested[np.unique(self.labels[tested], return_index=True)[1]]
        held = np.isin(self.groups, self.groups[np.union1d(splits[0].test, firsts)])
        return [split] if (split := self._split(np.flatnonzero(~held), held)) else splits

    def cross_validation(self, seed: int) -> list[Split]:
        """Every label is used. With a test folder that is a single split."""
        if self.in_test.any():
            splits = [self._split(np.flatnonzero(~self.in_test & ~self.crossing), self.in_test)]
        else:
            folds = self._folds(FOLDS, np.random.default_rng(seed))
            splits = [self._split(np.flatnonzero(folds != n), folds == n) for n in range(FOLDS)]
        return [split for split in splits if split]

    def _split(self, train: Ints, may_test: Mask) -> Split | None:
        known = np.isin(self.labels, self.labels[train])
        is_new = ~np.isin(self.groups, self.groups[train]) & ~np.asarray(self.is_taught)
        test = np.flatnonzero(may_test & known & is_new)
        return Split(train, test) if len(test) and len(np.unique(self.labels[train])) > 1 else None

    def _folds(self, count: int, random: np.random.Generator) -> Ints:
        """Deal out whole groups, each under its rarest class, so that every class is spread."""
        order = random.permutation(len(self.labels))
        rarity = np.bincount(self.labels)[self.labels[order]]
        order = order[np.lexsort((self.labels[order], rarity))]
        _, first, group_of = np.unique(self.groups[order], return_index=True, return_inverse=True)
        folds = np.empty(len(order), np.int64)
        folds[order] = np.argsort(np.argsort(first))[group_of] % count
        return folds


def draw_shots(
    labels: Ints,
    copies: Ints,
    shots: int,
    random: np.random.Generator,
    *,
    among: Mask | None = None,
    needed: int = 0,
) -> Ints:
    """Up to `shots` pictures of each class that has `needed`. Copies of a picture count once."""
    order = random.permutation(np.arange(len(labels)) if among is None else np.flatnonzero(among))
    pair_keys = labels[order].astype(np.int64) * (copies.max(initial=0) + 1) + copies[order]
    order = order[np.sort(np.unique(pair_keys, return_index=True)[1])]
    order = order[np.bincount(labels[order])[labels[order]] >= needed]
    return np.sort(order[rank_within(labels[order]) < shots])
