"""Link fixed samples of the data sets in data/ into data/subsets/.

Defaults are tuned on the dev-* samples alone. No reported figure tests on their images.
dev-caltech and dev-caltech-deep serve only SigLIP's blend and the audit, whose figures are on
caltech-3030. dev-caltech-teaching serves only the recipe for a teacher.
"""

import random
from pathlib import Path

from featx.images.sources import source_folder

DATA = Path("data")

# name: (folder of classes, first and last position of each span in each class's seeded order)
SUBSETS = {
    "dev-cifar100": ("cifar100/train", 0, 40),
    "dev-cifar10": ("cifar10/train", 0, 150),
    "dev-fashion": ("fashion-mnist/train", 0, 150),
    "dev-eurosat": ("eurosat", 0, 150),
    "eurosat-3000": ("eurosat", 150, 450),
    "dev-caltech": ("caltech101", 30, 42),
    "dev-caltech-deep": ("caltech101", 42, 72),
    "caltech-3030": ("caltech101", 0, 30),
    "cifar10-1000": ("cifar10/train", 150, 250),
    "fashion-2000": ("fashion-mnist/test", 0, 200),
    "dev-caltech-teaching": ("caltech101", 22, 30),
    "caltech-split/train": ("caltech101", 0, 30, 50, 120),
    "caltech-split/test": ("caltech101", 30, 50),
    "cifar10-split/train": ("cifar10/train", 250, 750),
    "cifar10-split/test": ("cifar10/test", 0, 200),
}


def make():
    for name, (classes, *ends) in SUBSETS.items():
        target = DATA / "subsets" / name
        if target.exists():
            continue
        source_folder(classes.partition("/")[0])  # downloads it if need be
        for folder in sorted(filter(Path.is_dir, (DATA / classes).iterdir())):
            if folder.name == "BACKGROUND_Google":  # Caltech-101's clutter, which is no class
                continue
            files = sorted(folder.iterdir())
            random.Random(folder.name).shuffle(files)
            (target / folder.name).mkdir(parents=True)
            spans = map(slice, ends[::2], ends[1::2])
            for file in (file for span in spans for file in files[span]):
                (target / folder.name / file.name).symlink_to(file.resolve())
    both = DATA / "subsets" / "cifar-100000"
    if not both.exists():
        both.mkdir()
        for name in ("cifar10", "cifar100"):
            (both / name).symlink_to((DATA / name / "train").resolve())
