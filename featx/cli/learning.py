"""Commands that learn from labels."""

from typing import Any

import click

import featx
from featx.cli import options
from featx.cli.options import given
from featx.cli.printing import print_frame


@click.command()
@options.store
@options.path("--add", "FILE", "Give these labels. A blank cell changes nothing.")
@click.option("--remove", metavar="PATH", multiple=True, help="Take this image's label off.")
@click.option("--rename", nargs=2, metavar="OLD NEW", help="Rename a class, or merge it into NEW.")
@options.path("--expect", "FILE", "Change nothing unless the store has these labels now.")
@options.flag("--undo", "Take back the latest change that still holds.")
@options.flag("--history", "List the changes instead of the labels.")
@options.number("--change", "The change to undo or to list.")
@options.columns
@options.output_format
def labels(form: str, remove: tuple[str, ...], **settings: Any) -> None:
    """Show or edit a store's labels, without extracting.

    A label is `missing` while its picture is away. Every change can be undone.

    \b
    Examples:  featx labels photos.featx --add more.csv
               featx labels photos.featx --rename kitten cat
    """
    asked = given(settings | {"remove": remove or None})
    table = featx.labels(**asked)
    is_edit = asked.keys() & {"add", "remove", "rename", "undo"}
    if form != "table" or "history" in asked or not is_edit:
        print_frame(table, form)


@click.command()
@options.store
@options.number("-n", "How many images. [20]")
@options.labels
@options.sheet
@options.output_format
def suggest(form: str, **settings: Any) -> None:
    """Pick the unlabelled images most worth labelling.

    Once its labels are filled in, the CSV is a labels file.

    \b
    Example:  featx suggest photos.featx -n 50 --format csv > labels.csv
    """
    print_frame(featx.suggest(**given(settings)), form)


@click.command()
@options.store
@click.argument("out", type=options.PATH)
@options.names
@options.method
@options.number("--shots", "Use at most N labels of each class. [all]")
@options.transductive
@options.labels
@options.seed
@options.overwrite
def fit(**settings: Any) -> None:
    """Fit a classifier on the labelled images, on class names, or on both.

    Names need a store made with --model siglip. On one, the labels' own names are used too.

    \b
    Examples:  featx fit photos.featx animals.safetensors --labels labels.csv
               featx fit photos.featx animals.safetensors --names cat,dog,fox
    """
    featx.fit(**given(settings))


@click.command()
@click.argument("classifier", type=options.PATH)
@click.argument("source", nargs=-1, required=True, type=options.PATH)
@click.option("--min-confidence", type=float, metavar="X", help="Leave less certain labels empty.")
@options.flag("--reject-unknown", "Leave the label empty for an image unlike every label.")
@click.option("--top", type=int, metavar="K", help="Give the K likeliest classes. [1]")
@options.path("--copy-to", "DIR", "Copy the images into a new folder, by class.")
@options.path("--link-to", "DIR", "The same with links.")
@options.moved_weights
@options.device
@options.output_format
def predict(source: tuple[str, ...], form: str, **settings: Any) -> None:
    """Label a store, a folder or image files.

    \b
    Example:  featx predict animals.safetensors new-photos/ --format csv
    """
    images = source[0] if len(source) == 1 else source
    print_frame(featx.predict(source=images, **given(settings)), form)


@click.command()
@click.argument("store", nargs=-1, required=True, type=options.PATH)
@options.shots
@options.names
@options.flag("--all-labels", "Add a quick `all` row: the accuracy of fit's classifier.")
@options.number("--ways", "Test on episodes of N classes each.")
@click.option(
    "--test",
    metavar="STORE",
    multiple=True,
    type=options.PATH,
    help="Test on this store's labelled images.",
)
@options.number("--repeats", "Random draws for each number of labels. [5; 200 episodes]")
@options.choice("--method", "svm logreg", "Try only this classifier. [both]")
@options.transductive
@options.labels
@options.group_by
@options.seed
@options.path("-o --out", "DIR", "Write the report and its tables here.")
@options.overwrite
@options.output_format
def evaluate(form: str, **settings: Any) -> None:
    """Measure accuracy with few labels, against pixels and HOG.

    Several stores of the same images are compared on the same splits. On a siglip store,
    --shots 0 tests the class names alone.

    \b
    Example:  featx evaluate photos.featx --shots 1,5,all -o report/
    """
    print_frame(featx.evaluate(**given(settings)), form)


@click.command()
@options.store
@options.number("--port", "The port; 0 takes a free one. [8000]")
@click.option("--host", metavar="ADDRESS", help="Any but loopback needs a token. [127.0.0.1]")
@click.option("--token", envvar="FEATX_TOKEN", help="The secret to ask for; also FEATX_TOKEN.")
@options.device
def serve(**settings: Any) -> None:
    """Serve a local page to search, label and teach.

    \b
    Example:  featx serve photos.featx
    """
    featx.serve(**given(settings))


COMMANDS = [labels, suggest, fit, predict, evaluate, serve]
