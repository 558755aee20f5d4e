"""Options that several commands share. Defaults belong to the library, so none are set here."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]
PATH = click.Path(readable=False)


def given(options: dict[str, Any]) -> dict[str, Any]:
    chosen = {name: value for name, value in options.items() if value not in (None, ())}
    if chosen.pop("no_names", False) and chosen.setdefault("names", False) is not False:
        raise click.UsageError("Give --names or --no-names, not both.")
    return chosen


def flag(name: str, text: str) -> Decorator:
    return click.option(name, is_flag=True, default=None, help=text)


def path(name: str, metavar: str, text: str) -> Decorator:
    return click.option(*name.split(), type=PATH, metavar=metavar, help=text)


def number(name: str, text: str) -> Decorator:
    return click.option(name, type=int, metavar="N", help=text)


def choice(name: str, values: str, text: str) -> Decorator:
    return click.option(name, type=click.Choice(values.split(), case_sensitive=False), help=text)


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


store = click.argument("store", type=PATH)
store_or_classifier = click.argument("store", metavar="STORE|CLASSIFIER", type=PATH)
source = click.argument("source", type=PATH)
output_format = click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "json"], case_sensitive=False),
    default="table",
    help="How to print the result. [table]",
)
overwrite = flag("--overwrite", "Replace files that featx did not write.")
sheet = together(path("--sheet", "OUT.png", "Also draw a contact sheet."), overwrite)
device = choice("--device", "auto cpu cuda mps", "Where to run the network. [auto]")
size = number("--size", "The input's side in pixels, for a model that allows it. [per model]")
seed = number("--seed", "Seed for the random draws. [0]")
shots = click.option(
    "--shots", metavar="LIST", help="Labels per class; `all` cross-validates. [1,5,20]"
)
method = choice("--method", "svm logreg", "A linear SVM or a logistic regression. [svm]")
moved_weights = path("--weights", "FILE", "The same weights, if their file has moved.")
transductive = flag("--transductive", "Also learn from the unlabelled images.")
names = together(
    click.option("--names", metavar="LIST|FILE", help="Classes that need no label, as cat,dog."),
    flag("--no-names", "On a siglip store, learn from the labels alone."),
)
group_by = click.option(
    "--group-by", metavar="folder|COLUMN", help="Keep each such group on one side of every split."
)
columns = together(
    click.option("--path-column", metavar="NAME", help="The file's column of paths. [detected]"),
    click.option("--label-column", metavar="NAME", help="The file's column of labels. [detected]"),
)
labels = together(path("--labels", "FILE", "Use these labels alone, for this command."), columns)
label_depth = number("--label-depth", "The Nth folder names the class; -1 is the innermost.")
exclude = click.option(
    "--exclude",
    metavar="PATTERN",
    multiple=True,
    help="Leave out files and folders such as masks or '*_thumb.jpg'. May be repeated.",
)
extraction = together(
    click.option("--model", metavar="NAME", help="One of `featx models`, or timm/NAME. [alexnet]"),
    path("--weights", "FILE", "A .pth or .safetensors file, or a folder for siglip. [published]"),
    click.option(
        "--layer",
        metavar="NAME",
        multiple=True,  # or click would drop all but the last in silence
        callback=lambda _, __, layers: ",".join(dict.fromkeys(layers)) or None,
        help="Where to cut. [fc7; pool for timm's models]",
    ),
    choice("--view", "whole crop", "The whole picture, or the published centre crop. [per model]"),
    size,
    path("--labels", "FILE", "Add these labels to the store's."),
    columns,
    flag("--replace-labels", "Drop folder names and all earlier labels but the page's."),
    label_depth,
    exclude,
    click.option("--fast/--no-fast", default=None, help="Use int8 on the CPU, if it is faithful."),
    device,
    click.option("--ray", metavar="local|ADDRESS", help="Share the work out on Ray."),
    flag("--replace", "Let an existing store take another model or folder. Labels are kept."),
)
