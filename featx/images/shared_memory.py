"""Anonymous shared memory, which the system frees when its last process exits or is killed.

`multiprocessing.shared_memory` names its segments in /dev/shm, where they outlive a killed process
group, and which Docker limits to 64 MB.
"""

import ctypes
import mmap
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

_MFD_CLOEXEC = 1


class SharedMemory(NamedTuple):
    """A picklable handle. A child process must inherit `file_descriptors` to map it."""

    byte_count: int
    file_descriptors: tuple[int, ...] = ()
    windows_tag: str = ""

    def map(self) -> mmap.mmap:
        if sys.platform == "win32":
            return mmap.mmap(-1, self.byte_count, self.windows_tag)
        return mmap.mmap(self.file_descriptors[0], self.byte_count)


@contextmanager
def create_shared_memory(byte_count: int) -> Iterator[SharedMemory]:
    """Yield a handle that is valid within the block. Mappings of it stay valid afterwards."""
    if sys.platform == "win32":
        yield SharedMemory(byte_count, windows_tag=f"featx-{os.urandom(8).hex()}")
        return
    with _open_memory_file() as file:
        file.truncate(byte_count)
        yield SharedMemory(byte_count, (file.fileno(),))


def _open_memory_file() -> IO[bytes]:
    if sys.platform != "linux":
        return tempfile.TemporaryFile()
    # From libc, as conda's builds of Python lack `os.memfd_create`.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"featx", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return os.fdopen(descriptor, "r+b")
