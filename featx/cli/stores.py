"""Commands that make, describe and exchange stores."""

from typing import Any

import click

import featx
from featx.cli import options
from featx.cli.options import given
from featx.cli.printing import print_object


@click.command()
@options.source
@options.store
@options.extraction
def extract(**settings: Any) -> None:
    """Make or update a store of feature vectors.

    An existing store keeps its model settings, and only new and changed files are read.

    \b
    Example:  featx extract photos/ photos.featx
    """
    featx.extract(**given(settings))


@click.command()
@options.store_or_classifier
@options.output_format
def info(store: str, form: str) -> None:
    """Describe a store or a classifier.

    \b
    Example:  featx info photos.featx
    """
    print_object(featx.info(store), form)


@click.command()
@options.store_or_classifier
@click.argument("out", type=options.PATH)
@options.moved_weights
@options.overwrite
def export(**settings: Any) -> None:
    """Write a store as .npz, .parquet or .csv, or a classifier as .onnx.

    \b
    Examples:  featx export photos.featx features.npz
               featx export animals.safetensors animals.onnx
    """
    featx.export(**given(settings))


@click.command("import")
@click.argument("file", type=options.PATH)
@options.store
@options.flag("--overwrite", "Replace an existing store.")
def import_(**settings: Any) -> None:
    """Make a store from vectors in a .npz file.

    The file holds the array `features` and, if you have them, `paths` and `labels`.

    \b
    Example:  featx import features.npz other.featx
    """
    featx.import_(**given(settings))


COMMANDS = [extract, info, export, import_]
