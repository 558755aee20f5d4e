"""Folders of real photos with faults planted in them. A made file is named NUMBER.FAULT.jpg."""

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from benchmarks.common import SUBSETS, WORK


def _scaled(image, factor):
    filters = Image.Resampling.LANCZOS, Image.Resampling.BICUBIC, Image.Resampling.BILINEAR
    return image.resize([round(side * factor) for side in image.size], filters[image.width % 3])


def _cropped(image, random):
    left, top, right, bottom = random.uniform(0, 0.2, 4) * (image.size * 2)
    return image.crop((left, top, image.width - right, image.height - bottom))


def _two_edits(image, random):
    for name in random.choice(list(EDITS)[:-1], 2, replace=False):
        image = EDITS[name](image, random)
    return image


def _shaken(image, random):
    """A camera that moves by 2 to 5% of the picture."""
    angle, steps = random.uniform(0, np.pi), np.linspace(-0.5, 0.5, 15)
    shift = random.uniform(0.02, 0.05) * max(image.size) * np.array([np.sin(angle), np.cos(angle)])
    padded = np.pad(np.asarray(image, np.float32), [(20, 20), (20, 20), (0, 0)], "edge")
    moved = [np.roll(padded, (step * shift).round().astype(int), (0, 1)) for step in steps]
    return Image.fromarray(np.mean(moved, 0)[20:-20, 20:-20].astype(np.uint8))


RESAVES = {
    "recompressed": lambda image, random: image,
    "resized": lambda image, random: _scaled(image, random.uniform(0.4, 0.9)),
}
EDITS = {
    "mirrored": lambda image, random: ImageOps.mirror(image),
    "turned": lambda image, random: image.rotate(90 * random.integers(1, 4), expand=True),
    "tilted": lambda image, random: image.rotate(
        random.uniform(2, 12) * random.choice([-1, 1]), Image.Resampling.BICUBIC
    ),
    "cropped": _cropped,
    "brightened": lambda image, random: ImageEnhance.Brightness(image).enhance(
        random.uniform(1.15, 1.5)
    ),
    "greyed": lambda image, random: image.convert("L").convert("RGB"),
    "two edits": _two_edits,
}
SPOILS = {
    "defocused": lambda image, random: image.filter(
        ImageFilter.GaussianBlur(random.uniform(0.005, 0.02) * max(image.size))
    ),
    "shaken": _shaken,
    "darkened": lambda image, random: ImageEnhance.Brightness(image).enhance(
        random.uniform(0.05, 0.3)
    ),
}


def planted(subset, name, faults, every, *, replace=False, phone_sized=0):
    """Every so many photos get a fault, in a copy or, with `replace`, in their own place.

    The first `phone_sized` of these are enlarged to 12 megapixels, with a sensor's noise, and
    their copies have 640 to 2,048 px.
    """
    folder = WORK / f"{subset}-{name}"
    if (folder / ".whole").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    files = random.permutation(sorted((SUBSETS / subset).glob("*/*")))
    for number, file in enumerate(files):
        own, (count, is_spared) = folder / f"{number}{file.suffix}", divmod(number, every)
        own.unlink(missing_ok=True)
        if is_spared or not (replace or count < phone_sized):
            own.symlink_to(file.resolve())
        if is_spared:
            continue
        image = Image.open(file).convert("RGB")
        if count < phone_sized:
            large = np.asarray(_scaled(image, 4032 / max(image.size)))
            noisy = large + 3 * random.standard_normal(large.shape, np.float32)
            Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(own, quality=92)
            side = random.choice([640, 1024, 1600, 2048])
            fault, image = "phone-sized", _scaled(Image.open(own), side / 4032)
        else:
            fault = list(faults)[count % len(faults)]
            image = faults[fault](image, random)
        image.save(folder / f"{number}.{fault}.jpg", quality=int(random.integers(50, 91)))
    (folder / ".whole").touch()
    return folder


def parts(path):
    """The photo's number, and the fault or ""."""
    number, *fault, _ = path.split(".")
    return int(number), "".join(fault)
