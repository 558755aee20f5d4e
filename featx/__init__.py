"""Image features, similarity search and few-label classifiers for a folder of photos.

Names load on first use, so that importing featx is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from featx.errors import FeatxError as FeatxError
    from featx.extraction.extractor import Extractor as Extractor
    from featx.fewshot.classifier import Classifier as Classifier
    from featx.fewshot.estimator import FewShotClassifier as FewShotClassifier
    from featx.pipeline.offline_demo import demo as demo
    from featx.pipeline.runner import run as run
    from featx.stages.auditing import audit as audit
    from featx.stages.classification import fit as fit
    from featx.stages.comparison import compare as compare
    from featx.stages.evaluation import evaluate as evaluate
    from featx.stages.exchange import export as export
    from featx.stages.exchange import import_ as import_
    from featx.stages.exploration import cluster as cluster
    from featx.stages.exploration import duplicates as duplicates
    from featx.stages.exploration import suggest as suggest
    from featx.stages.extraction import extract as extract
    from featx.stages.indexing import index as index
    from featx.stages.inspection import info as info
    from featx.stages.labelling import labels as labels
    from featx.stages.prediction import predict as predict
    from featx.stages.searching import query as query
    from featx.stages.training import list_models as list_models
    from featx.stages.training import train as train
    from featx.store import Store as Store
    from featx.web.server import serve as serve

_MODULES = {
    "errors": ["FeatxError"],
    "extraction.extractor": ["Extractor"],
    "fewshot.classifier": ["Classifier"],
    "fewshot.estimator": ["FewShotClassifier"],
    "pipeline.offline_demo": ["demo"],
    "pipeline.runner": ["run"],
    "stages.auditing": ["audit"],
    "stages.classification": ["fit"],
    "stages.prediction": ["predict"],
    "stages.comparison": ["compare"],
    "stages.evaluation": ["evaluate"],
    "stages.exchange": ["export", "import_"],
    "stages.exploration": ["cluster", "duplicates", "suggest"],
    "stages.extraction": ["extract"],
    "stages.inspection": ["info"],
    "stages.labelling": ["labels"],
    "stages.indexing": ["index"],
    "stages.searching": ["query"],
    "stages.training": ["list_models", "train"],
    "store": ["Store"],
    "web.server": ["serve"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'featx' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"featx.{_HOMES[name]}"), name)
        return globals()[name]
