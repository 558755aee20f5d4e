"""Augmentation of a whole batch at once, with other random values for each image.

torchvision's transforms would apply one draw to the whole batch. Images here are float
(batch, 3, side, side), from 0 to 255.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from featx.arrays import Pixels, sample


def _uniform(images: Tensor, low: float, high: float) -> Tensor:
    return torch.empty(len(images), device=images.device).uniform_(low, high)


def _chance(images: Tensor, probability: float) -> Tensor:
    return _uniform(images, 0, 1) < probability


def zoomed_crop(images: Tensor, size: int, least_area: float, flip: bool) -> Tensor:
    """A random part of each image, in random proportions, resized to `size`."""
    side = _uniform(images, least_area, 1).sqrt()
    stretch = _uniform(images, -math.log(4 / 3) / 2, math.log(4 / 3) / 2).exp()
    wide, tall = (side * stretch).clamp(max=1), (side / stretch).clamp(max=1)
    transform = images.new_zeros(len(images), 2, 3)
    transform[:, 0, 0] = torch.where(_chance(images, 0.5 * flip), -wide, wide)
    transform[:, 1, 1] = tall
    transform[:, 0, 2] = (1 - wide) * _uniform(images, -1, 1)
    transform[:, 1, 2] = (1 - tall) * _uniform(images, -1, 1)
    grid = functional.affine_grid(transform, [len(images), 3, size, size], align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def plain_crop(images: Tensor, size: int, flip: bool) -> Tensor:
    """A random `size` square of each image, pixel for pixel."""
    count, _, side, _ = images.shape
    top, left = torch.randint(side - size + 1, (2, count), device=images.device)
    windows = images.unfold(2, size, 1).unfold(3, size, 1)
    crops = windows[torch.arange(count, device=images.device), :, top, left]
    return torch.where(_chance(images, 0.5 * flip).view(-1, 1, 1, 1), crops.flip(3), crops)


def ten_crops(images: Tensor, size: int, flip: bool) -> list[Tensor]:
    """The corners and the centre, and their mirror images."""
    far = images.shape[-1] - size
    corners = [(0, 0), (0, far), (far, 0), (far, far), (far // 2, far // 2)]
    crops = [images[..., top : top + size, left : left + size] for top, left in corners]
    return crops + [crop.flip(3) for crop in crops if flip]


def colour_jitter(images: Tensor, strength: float, grey_share: float = 0) -> Tensor:
    """Random brightness, contrast, saturation and tint."""

    def factor() -> Tensor:
        return _uniform(images, 1 - strength, 1 + strength).view(-1, 1, 1, 1)

    grey = images.mean(1, keepdim=True)
    level = grey.mean((2, 3), keepdim=True)
    saturation = factor() * ~_chance(images, grey_share).view(-1, 1, 1, 1)
    tint = 1 + strength / 4 * torch.randn(len(images), 3, 1, 1, device=images.device)
    jittered = torch.lerp(level, torch.lerp(grey, images, saturation), factor())
    return jittered.mul_(factor() * tint).clamp_(0, 255)


def colour_axes(pixels: Pixels) -> Tensor:
    """The principal axes of the colours, as columns, each scaled by its standard deviation."""
    colours = torch.from_numpy(pixels[sample(len(pixels), 200)].reshape(-1, 3)).float()
    variances, axes = torch.linalg.eigh(colours.T.cov())
    return axes * variances.clamp(min=0).sqrt()


def pca_colour_noise(images: Tensor, axes: Tensor, sigma: float = 0.1) -> Tensor:
    shift = sigma * torch.randn(len(images), 3, device=images.device) @ axes.to(images.device).T
    return images + shift.view(-1, 3, 1, 1)
