"""Commands that compare images."""

from typing import Any

import click

import featx
from featx.cli import options
from featx.cli.options import given
from featx.cli.printing import print_frame, print_rows


@click.command()
@options.store
@click.option("--exact/--auto", default=None, help="Always use brute force, or choose by size.")
def index(**settings: Any) -> None:
    """Build or update the search index.

    \b
    Example:  featx index photos.featx
    """
    featx.index(**given(settings))


@click.command()
@options.store
@click.argument("images", metavar="[IMAGE]...", nargs=-1, type=options.PATH)
@click.option("--text", metavar="WORDS", multiple=True, help="Search by words; needs siglip.")
@options.flag("--combine", "Make one query of all the images and texts.")
@click.option(
    "--not",
    "not_",
    metavar="IMAGE",
    multiple=True,
    type=options.PATH,
    help="Unlike this image; implies --combine.",
)
@click.option("--not-text", metavar="WORDS", multiple=True, help="Unlike these words.")
@options.number("-k", "Neighbours for each query. [10]")
@options.choice("--metric", "cosine euclidean", "How to rank. [cosine]")
@options.flag("--exact", "Use brute force, whatever the index.")
@options.moved_weights
@options.device
@options.sheet
@options.path("--copy-to", "DIR", "Copy the hits into a new folder.")
@options.path("--link-to", "DIR", "The same with links.")
@options.output_format
def query(form: str, **settings: Any) -> None:
    """Find the stored images most like each IMAGE or text.

    IMAGE is a file, a folder of images, or a path in the store. The options for images and words
    may be repeated.

    \b
    Examples:  featx query photos.featx cat.jpg -k 5 --sheet similar.png
               featx query photos.featx --text "a dog on a beach"
               featx query photos.featx foxes/ --combine --not dog.jpg --copy-to more/
    """
    hits = featx.query(**given(settings), as_frame=False)
    print_rows(list(hits[0]) if hits else [], [list(hit.values()) for hit in hits], form)


@click.command()
@options.store
@options.flag("--near", "Also mirrored, turned, cropped, brightened and greyed copies.")
@options.sheet
@options.output_format
def duplicates(form: str, **settings: Any) -> None:
    """List exact, resized and recompressed copies, the best of each first.

    \b
    Example:  featx duplicates photos.featx --sheet copies.png
    """
    print_frame(featx.duplicates(**given(settings)), form)


@click.command()
@options.store
@options.number("-k", "How many clusters. [whatever separates the images best]")
@options.flag("--map", "Add each image's place on a map, as x and y.")
@options.sheet
@options.output_format
def cluster(form: str, **settings: Any) -> None:
    """Group similar images.

    \b
    Example:  featx cluster photos.featx -k 12 --sheet clusters.png
    """
    print_frame(featx.cluster(**given(settings)), form)


@click.command()
@options.store
@options.labels
@options.path("-o --out", "DIR", "Write a report with pictures, and corrections.csv.")
@options.path("--clean-to", "DIR", "Copy the images that have no row into a new folder.")
@options.flag("--links", "Put links there, not copies.")
@options.overwrite
@options.output_format
def audit(form: str, **settings: Any) -> None:
    """List wrong labels, outliers, copies, leaks and poor images.

    It changes neither the store nor the images.

    \b
    Examples:  featx audit photos.featx -o audit/
               featx audit photos.featx --clean-to clean/ --links
    """
    print_frame(featx.audit(**given(settings)), form)


COMMANDS = [index, query, duplicates, cluster, audit]
