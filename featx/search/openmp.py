"""Keep FAISS out of a macOS process that has imported torch.

Each library bundles its own OpenMP runtime there, and loading both can crash the process. Modules
therefore import FAISS only inside functions that run through `call_with_faiss`, or after checking
`can_import_faiss`.
"""

import pkgutil
import sys
from typing import Any

_IS_MACOS = sys.platform == "darwin"


def can_import_faiss() -> bool:
    return not (_IS_MACOS and "torch" in sys.modules)


def call_with_faiss(function: str, *arguments: Any) -> Any:
    """Call `function`, given as "module:name", in a child process unless `can_import_faiss()`."""
    if can_import_faiss():
        return pkgutil.resolve_name(function)(*arguments)
    from featx import isolation  # slow to import, and a query seldom needs it

    return isolation.call(function, *arguments)
