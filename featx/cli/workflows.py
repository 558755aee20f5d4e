"""Commands that run whole jobs, and those about networks."""

import os
from typing import Any

import click

import featx
from featx.cli import options
from featx.cli.options import given
from featx.cli.printing import print_frame, readable_times


@click.command()
@options.path("-o --out", "DIR", "Where to write. [featx-demo]")
@options.overwrite
@options.output_format
def demo(form: str, **settings: Any) -> None:
    """Run every stage offline, on generated images.

    \b
    Example:  featx demo
    """
    print_frame(featx.demo(**given(settings)), form)


@click.command()
@options.source
@options.path("-o --out", "DIR", "Where to write. [featx-output]")
@options.names
@options.extraction
@options.group_by
@options.overwrite
@options.output_format
def run(form: str, **settings: Any) -> None:
    """Take a folder, or a TOML pipeline, to a report.

    A folder is extracted and indexed. With labels, featx also fits a classifier, evaluates it and
    predicts the unlabelled images. With --names it needs no label, and the model is siglip. A
    second run skips what is up to date.

    \b
    Examples:  featx run photos/ --model dinov2
               featx run photos/ --names cat,dog,fox
               featx run experiment.toml -o results/
    """
    print_frame(featx.run(**given(settings)), form)


@click.command()
@click.argument("name", required=False)
@options.output_format
def models(name: str | None, form: str) -> None:
    """List the models, or one model's layers.

    \b
    Example:  featx models alexnet
    """
    table = featx.list_models(name)
    if name is not None and form == "table":
        table.loc[len(table)] = ["total", "", *table[["parameters", "activations"]].sum()]
    print_frame(table, form)


@click.command()
@click.argument("source", metavar="SOURCE|STORE", type=options.PATH)
@click.option(
    "--models",
    "--model",
    metavar="LIST",
    multiple=True,
    help="Names or weights files, each with an optional @SIZE and :LAYER. "
    "[alexnet:pool5,alexnet:fc6,alexnet:fc7,resnet50,dinov2]",
)
@options.path("--weights", "FILE", "For the only model, or else for AlexNet. [published]")
@options.size
@options.shots
@options.number(
    "--per-class", "The most images to take of a class. [10 above --shots, or 1,000 in all]"
)
@options.number("--repeats", "Random draws for each number of labels. [5]")
@options.method
@options.labels
@options.label_depth
@options.exclude
@options.group_by
@options.seed
@options.device
@options.path("-o --out", "DIR", "Write the report here, and a store for each model and layer.")
@options.overwrite
@options.output_format
def compare(form: str, **settings: Any) -> None:
    """Find the best model and layer for your images, on a sample of the labelled ones.

    It shows accuracy against speed, and prints the command to go on with.

    \b
    Example:  featx compare photos/ --models alexnet:pool5,dinov2 -o comparison/
    """
    table = featx.compare(**given(settings))
    print_frame(readable_times(table) if form == "table" else table, form)


@click.command()
@options.source
@click.argument("out", type=options.PATH)
@click.option(
    "--model", metavar="NAME", help="The architecture. [--init's; alexnet-small; alexnet if taught]"
)
@options.number("--epochs", "Passes over the images. [15; 10 with a teacher]")
@options.choice("--recipe", "fast paper", "A modern recipe, or that of 2012. [fast]")
@options.flag("--unlabelled", "Learn from the images alone, without labels.")
@click.option(
    "--teacher", metavar="MODEL", help="Teach AlexNet to match this model, without labels."
)
@options.number("--sample", "The most images that the teacher sees. [5000]")
@options.path("--init", "FILE", "Start from those of these weights that fit.")
@options.choice("--freeze", "conv", "Keep the convolutions from --init as they are.")
@options.number("--size", "alexnet-small's input, from 32 to 64 px. [32]")
@click.option("--width", type=float, metavar="X", help="Scale alexnet-small's channels. [1]")
@options.number("--batch-size", "Images a step, over all processes. [per recipe]")
@click.option("--learning-rate", type=float, metavar="X", help="The highest rate. [per recipe]")
@click.option(
    "--flip/--no-flip", default=None, help="Mirror images at random; not for text. [flip]"
)
@options.labels
@options.label_depth
@options.exclude
@options.seed
@options.choice("--device", "auto cpu cuda", "Where to run the network. [auto]")
@options.path("--report", "DIR", "Write a page with the curves and the first layer's filters.")
@options.overwrite
@options.output_format
def train(form: str, **settings: Any) -> None:
    """Train a network on a folder or a named data set.

    Run the same command again to resume after an interruption. The named data sets are cifar10,
    cifar100, fashion-mnist, caltech101 and eurosat.

    \b
    Examples:  featx train photos/ mine.safetensors --epochs 30
               featx train photos/ taught.safetensors --teacher dinov2
    """
    history = featx.train(**given(settings))
    if os.environ.get("RANK", "0") == "0":  # torchrun starts this command once for each GPU
        print_frame(history, form)


COMMANDS = [demo, run, models, compare, train]
