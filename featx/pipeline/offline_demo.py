"""Every stage, offline, on generated images."""

from importlib.resources import files
from pathlib import Path

import pandas as pd

from featx.arguments import checked
from featx.console import note
from featx.errors import FeatxError, option
from featx.files import PathLike, atomic, check_output, output
from featx.pipeline.runner import run
from featx.report.page import check_report

_SEED, _BASE_PER_CLASS, _NOVEL_PER_CLASS = 0, 200, 60
_NOTICE = (
    f"featx generated these images from seed {_SEED}: DejaVu glyphs over parts of scikit-learn's\n"
    "two sample photos (CC BY 2.0, credited there to danielbuechele).\n"
)


@checked
def demo(out: PathLike = "featx-demo", *, overwrite: bool = False) -> pd.DataFrame:
    """Run every stage offline: train on generated images, then test on classes never seen.

    Parameters
    ----------
    out
        The folder for the images, the weights, the stores and `report.html`.
    overwrite
        Replace files that featx did not write.

    Returns
    -------
    pandas.DataFrame
        `evaluate`'s rows.

    Examples
    --------
    >>> featx.demo("demo/")  # doctest: +SKIP
    """
    folder = Path(out).expanduser()
    pipeline = check_output(folder / "pipeline.toml", overwrite)
    check_report(folder, overwrite)
    images = folder / "generated"
    notice = images / "GENERATED.txt"
    if images.exists() and not notice.exists():
        raise FeatxError(
            f"{images} exists, and featx did not make it. Choose another {option('out')}."
        )
    if not images.exists():
        from featx.pipeline.glyphs import generate

        note(f"Generating the demo's images in {images}.")
        with atomic(images) as partial:
            generate(partial, _SEED, _BASE_PER_CLASS, _NOVEL_PER_CLASS)
            (partial / notice.name).write_text(_NOTICE)
    with output(pipeline, overwrite) as partial:
        partial.write_bytes(files("featx.pipeline").joinpath("demo.toml").read_bytes())
    return run(pipeline, folder, overwrite=overwrite)
