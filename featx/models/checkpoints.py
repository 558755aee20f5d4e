"""Read weights files, without running any code that is in them."""

import hashlib
import tarfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from featx import tensorfile
from featx.errors import FeatxError
from featx.models.catalogue import is_safetensors, training_record


def read_state(file: Path) -> dict[str, Tensor]:
    if training_record(file):
        arrays, _ = tensorfile.read(file, "weights")
        return {name: torch.from_numpy(array) for name, array in arrays.items()}
    state: Any
    try:
        if is_safetensors(file):
            state = safetensors.torch.load_file(file)
        else:
            state = torch.load(file, map_location="cpu", weights_only=True)
        for wrapper in ("state_dict", "model_state_dict", "model", "encoder"):
            state = state.get(wrapper, state)
        return {
            name.replace("module.", "").removeprefix("_orig_mod."): tensor
            for name, tensor in state.items()
            if isinstance(tensor, Tensor)
        }
    except Exception:  # unpickling a wrong file raises all kinds
        if _is_old_format(file):
            raise FeatxError(
                f"{file} is in torch's old tar format, which cannot be read without running code "
                'from it. If you trust the file, save it again with: python -c "import sys, torch; '
                "torch.save(torch.load(sys.argv[1], weights_only=False), 'new.pth')\" FILE"
            ) from None
        raise FeatxError(
            f"{file} is damaged or is not a weights file. Give a .safetensors file, or a .pth file "
            "saved with torch.save(model.state_dict(), ...)."
        ) from None


def _is_old_format(file: Path) -> bool:
    with suppress(tarfile.TarError), tarfile.open(file, "r:") as archive:
        return "pickle" in archive.getnames()
    return False


def fitting(state: dict[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """The tensors that `network` has a place for."""
    return {
        name: state[name].to(place.dtype)
        for name, place in network.state_dict().items()
        if name in state and state[name].shape == place.shape
    }


def state_digest(network: nn.Module) -> str:
    """A hash of the values alone, so the same weights in another file format match."""
    digest = hashlib.sha256()
    for _, tensor in sorted(network.state_dict().items()):
        if tensor.is_floating_point():
            digest.update(str(tuple(tensor.shape)).encode())
            digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()
