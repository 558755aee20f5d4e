"""The command line: a thin layer over the public functions."""

import io
import sys
import warnings
from typing import Any

import click

from featx import __version__
from featx.cli import learning, searching, stores, workflows
from featx.console import printable
from featx.errors import FeatxError, command_line_spelling, without_secrets


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with command_line_spelling():
                return super().invoke(ctx)
        except FeatxError as error:
            message = str(error)
        except BrokenPipeError:
            raise  # click ends quietly, as `featx ... | head` expects
        except OSError as error:
            message = ": ".join(
                str(part) for part in (error.filename, error.strerror or error) if part
            )
        except MemoryError:
            message = "There is not enough memory for this."
        raise click.ClickException("\n".join(map(printable, without_secrets(message).split("\n"))))


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="featx")
def main() -> None:
    """Turn a folder of images into features, find similar images, and learn from a few labels.

    \b
    Start with:  featx run photos/
    """
    # Pillow warns of damaged metadata in pictures that it reads well.
    warnings.filterwarnings("ignore", module="PIL")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")


for module in (workflows, stores, searching, learning):
    for command in module.COMMANDS:
        main.add_command(command)
