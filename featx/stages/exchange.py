"""`export` and `import`."""

from pathlib import Path
from typing import Any

from featx.arguments import checked, require_type
from featx.arrays import blocks
from featx.console import counted, note
from featx.errors import FeatxError, command, option, require_choice
from featx.files import PathLike, output
from featx.stages.inspection import is_classifier, open_store
from featx.store import Listing, Store
from featx.store.npz import read_npz, write_npz
from featx.store.writing import existing_store, import_store
from featx.tables import csv_line, write_rows


@checked
def export(
    store: Any, out: PathLike, *, weights: PathLike | None = None, overwrite: bool = False
) -> Path:
    """Write a store's paths, labels and raw activations, or a classifier with its network.

    Parameters
    ----------
    store
        A store, a classifier, or the path of either.
    out
        For a store, a .npz, .parquet or .csv file. For a classifier, an .onnx file.
    weights
        A classifier's network's weights, if their file has moved.
    overwrite
        Replace a file that featx did not write.

    Returns
    -------
    pathlib.Path
        `out`.

    Examples
    --------
    >>> featx.export(store, "features.parquet").name
    'features.parquet'
    """
    writers = {".npz": write_npz, ".parquet": _write_parquet, ".csv": _write_csv}
    suffix = Path(out).suffix.lower()
    if is_classifier(store):
        require_choice("format for a classifier", suffix, [".onnx"])
        return _export_classifier(store, out, weights, overwrite)
    require_type("store", store, Store | PathLike)
    if suffix == ".onnx":
        raise FeatxError(f"An .onnx file is made from a classifier, which {command('fit')} writes.")
    require_choice("export format", suffix, writers)
    store = open_store(store)
    with store.consistent(), output(out, overwrite) as partial:
        listing = store.listing()
        writers[suffix](store, listing, partial)
    note(f"Wrote {counted(len(listing.paths), 'vector')} to {out}.")
    return Path(out)


@checked
def import_(file: PathLike, store: PathLike, *, overwrite: bool = False) -> Store:
    """Make a store from vectors that were made elsewhere.

    Parameters
    ----------
    file
        A .npz file with the array `features` and, if you have them, `paths` and `labels`.
    store
        Where to make the store.
    overwrite
        Replace an existing store, with its labels.

    Returns
    -------
    Store

    Examples
    --------
    >>> len(featx.import_(featx.export(store, "features.npz"), "copy.featx")) == len(store)
    True
    """
    place = Path(store).expanduser()
    if existing_store(place) is not None and not overwrite:
        raise FeatxError(
            f"The store {place} already exists. Choose another name, or pass "
            f"{option('overwrite', True)} to replace it and its labels."
        )
    with read_npz(Path(file)) as incoming:
        made = import_store(
            place, incoming.spec, incoming.paths, incoming.labels, incoming.vector_blocks
        )
    note(f"Imported {counted(len(made), 'vector')} of {made.dimensions:,} values into {place}.")
    return made


def _export_classifier(
    given: Any, out: PathLike, weights: PathLike | None, overwrite: bool
) -> Path:
    from featx.fewshot.classifier import Classifier
    from featx.fewshot.onnx_file import to_onnx

    classifier = Classifier.of(given)
    with output(out, overwrite) as partial:
        partial.write_bytes(to_onnx(classifier, weights))
    note(f"Wrote {classifier.spec.model} and {len(classifier.classes):,} classes to {out}.")
    return Path(out)


def _write_parquet(store: Store, listing: Listing, file: Path) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    text, vector = pa.string(), pa.list_(pa.float32(), store.dimensions)
    schema = pa.schema({"path": text, "label": text, "features": vector})
    with (
        file.open("wb") as stream,
        parquet.ParquetWriter(stream, schema, use_dictionary=False) as to,
    ):
        for positions, block in blocks(store.vectors(listing.vector_ids)):
            features = pa.FixedSizeListArray.from_arrays(block.ravel(), store.dimensions)
            columns = [listing.paths[positions], listing.labels[positions], features]
            to.write_table(pa.table(columns, schema=schema))


def _write_csv(store: Store, listing: Listing, file: Path) -> None:
    with file.open("w", encoding="utf-8", newline="") as stream:
        write_rows(stream, [["path", "label", *(f"f{i}" for i in range(store.dimensions))]])
        numbers = ",%.9g" * store.dimensions + "\r\n"  # nine digits give a float32 back exactly
        for positions, block in blocks(store.vectors(listing.vector_ids)):
            for at, vector in zip(positions, block, strict=True):
                stream.write(csv_line([listing.paths[at], listing.labels[at]]))
                stream.write(numbers % tuple(vector.tolist()))
