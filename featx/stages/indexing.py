"""`index`."""

from typing import Any

from featx.arguments import checked
from featx.arrays import Floats
from featx.console import counted, note, show_activity
from featx.errors import FeatxError
from featx.files import PathLike, shipped
from featx.search.index import update_index
from featx.search.index_file import describe_index
from featx.stages.inspection import open_store
from featx.store import Store
from featx.store.locking import locked


@checked
def index(store: Store | PathLike, *, exact: bool | None = None) -> dict[str, Any]:
    """Build or update the store's search index. It pays above 10,000 images.

    Parameters
    ----------
    store
        A store or its path.
    exact
        Always use brute force, or else only up to 10,000 vectors. The index remembers the choice.

    Returns
    -------
    dict
        `kind`, `vectors`, `recall` (at 10), `bytes` and `up_to_date`. If the store's model takes
        words, also `text_recall`.

    Examples
    --------
    >>> featx.index(store)["kind"]
    'exact'
    """
    store = open_store(store)
    with locked(store):
        changed = refresh_index(store, exact)
        described = describe_index(store)
    assert described
    note(
        f"The index is {'ready' if changed else 'up to date'}: {described['kind']}, "
        f"{counted(described['vectors'], 'vector')}, recall@10 {described['recall']:.3f}"
        + (f", and {words:.3f} for words." if (words := described.get("text_recall")) else ".")
    )
    return described


def refresh_index(store: Store, exact: bool | None = None) -> bool:
    """Call under the store's lock. Says if it had work."""
    with show_activity("Updating the index"):
        return update_index(store, exact, lambda: _sample_texts(store))


def _sample_texts(store: Store) -> Floats | None:
    """Queries by words to tune the index on: ImageNet's class names, which timm ships."""
    if not store.spec.takes_words:
        return None
    from featx.extraction.texts import cached_text_vectors

    lemmas, synsets = (
        shipped("timm", "data", "_info", f"imagenet_{name}.txt").read_text("utf-8").splitlines()
        for name in ("synset_to_lemma", "synsets")
    )
    names = dict(line.split("\t") for line in lemmas)
    try:
        return cached_text_vectors(store.spec, [names[key].split(",")[0] for key in synsets[::5]])
    except FeatxError:  # the weights are out of reach, and images can still be indexed
        return None
