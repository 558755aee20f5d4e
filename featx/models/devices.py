"""Check which devices can be used, without importing torch on a machine that has no GPU."""

import ctypes
import os
import re
import runpy
import sys
import warnings
from functools import cache
from typing import TYPE_CHECKING

from featx.console import note
from featx.errors import FeatxError, option, require_choice
from featx.files import shipped

if TYPE_CHECKING:
    import torch

DEVICES = ("auto", "cpu", "cuda", "mps")
CUDA_DEVICES = DEVICES[:3]
"""The choices of training and of Ray, which do not run on MPS."""

_NO_GPU = "there is no NVIDIA GPU and driver"
# cuBLAS, cuDNN and the driver each have their own words, and none raises torch's OutOfMemoryError.
_OUT_OF_MEMORY = re.compile(r"out of memory|_ALLOC(ATION)?_FAILED")
_TORCH_BUILDS = {12: "cu126", 13: "cu130"}  # by the CUDA major version that a driver supports


class DeviceUnavailableError(FeatxError):
    """The requested device cannot run the model."""


class GpuOutOfMemoryError(DeviceUnavailableError):
    pass


def require_device(device: str) -> None:
    """Refuse a `device` that is unknown or certainly unusable."""
    require_choice("device", device, DEVICES)
    if device == "cuda" and not _has_nvidia_driver():
        raise _create_cuda_error(_NO_GPU)
    if device == "mps" and sys.platform != "darwin":
        raise create_mps_error()


def may_use_gpu(device: str) -> bool:
    """Whether `device` may mean a GPU, as far as can be told without importing torch."""
    require_device(device)
    if device == "auto":
        return _has_nvidia_driver() and not _find_install_fault()
    return device != "cpu"


def note_install_fault(device: str) -> None:
    """Say so if `device` would have meant the GPU, but for the installed torch or driver."""
    if device == "auto" and _has_nvidia_driver() and (fault := _find_install_fault()):
        note_fallback(fault)


def uses_cuda(device: str) -> bool:
    """Whether `device` means CUDA, which this starts. Raises if "cuda" cannot be used."""
    require_device(device)
    if device in ("cpu", "mps") or not _has_nvidia_driver():
        return False
    fault = _find_install_fault() or _find_runtime_fault()
    # Under torchrun, one process that fell back alone would leave the others waiting for it.
    has_partners = int(os.environ.get("WORLD_SIZE", 1)) > 1 and fault != _NO_GPU
    if fault and (device == "cuda" or (has_partners and not _find_install_fault())):
        raise _create_cuda_error(fault)
    if fault and fault != _NO_GPU:
        note_fallback(fault)
    return not fault


@cache
def note_fallback(fault: str) -> None:
    note(f"Using the CPU, as {fault}.")


def torch_device(device: str) -> "torch.device":
    import torch

    if device == "mps":
        if not torch.backends.mps.is_available():
            raise create_mps_error()
        return torch.device("mps")
    if not uses_cuda(device):
        return torch.device("cpu")
    torch.cuda.set_device(_get_cuda_device())
    return torch.device(_get_cuda_device())


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))


def create_mps_error() -> DeviceUnavailableError:
    return DeviceUnavailableError(
        f"MPS is not available: it needs macOS 14 on Apple silicon. Use {option('device', 'cpu')}."
    )


@cache
def _find_install_fault() -> str:
    """Why the installed torch cannot use the NVIDIA driver, with the fix, or ""."""
    torch_cuda, driver_cuda = _get_torch_cuda_version(), _get_driver_cuda_version()
    if torch_cuda and (not driver_cuda or int(torch_cuda.partition(".")[0]) <= driver_cuda):
        return ""
    cause = (
        f"torch was built for CUDA {torch_cuda} and the NVIDIA driver supports CUDA {driver_cuda}"
        if torch_cuda
        else "torch was built without CUDA"
    )
    if 0 < driver_cuda < min(_TORCH_BUILDS):
        return f"{cause}. To use the GPU, update the driver: https://www.nvidia.com/drivers"
    build = _TORCH_BUILDS.get(driver_cuda, _TORCH_BUILDS[max(_TORCH_BUILDS)])
    return (
        f"{cause}. To use the GPU, {'update the driver or ' * bool(torch_cuda)}run `pip install "
        f"--force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/{build}`"
    )


@cache
def _find_runtime_fault() -> str:
    """Why the GPU cannot be used, or "". To torch, a card it has no kernels for is available."""
    try:
        import torch

        with warnings.catch_warnings(record=True) as caught:  # torch warns of a failed start
            warnings.simplefilter("always")
            is_available = torch.cuda.is_available()
        if not is_available and not caught:
            return _NO_GPU
        ones = torch.ones(1, 1, 3, 3, device=_get_cuda_device())
        torch.conv2d(ones, ones).item()
    except (ImportError, RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        return f"torch cannot run on this GPU ({cause})"
    return ""


def _get_cuda_device() -> str:
    return f"cuda:{int(os.environ.get('LOCAL_RANK', 0))}"


def _create_cuda_error(fault: str) -> DeviceUnavailableError:
    return DeviceUnavailableError(f"CUDA is not available: {fault}. Use {option('device', 'cpu')}.")


def _has_nvidia_driver() -> bool:
    return _load_driver() is not None


def _load_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None


def _get_driver_cuda_version() -> int:
    """The newest CUDA major version that the driver supports, or 0 if it does not say."""
    version = ctypes.c_int()
    if get_version := getattr(_load_driver(), "cuDriverGetVersion", None):
        get_version(ctypes.byref(version))
    return version.value // 1000


def _get_torch_cuda_version() -> str | None:
    """`torch.version.cuda`, without the seconds that importing torch takes."""
    if module := sys.modules.get("torch.version"):
        return module.cuda
    return runpy.run_path(str(shipped("torch", "version.py")))["cuda"]
