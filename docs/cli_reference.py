"""Prints docs/cli.md. `make docs` saves it."""

import click

from featx.cli import main

print("# Commands\n\nThis page is made from `--help` by `make docs`. Defaults are in [brackets].")
print(
    "\nData goes to standard output, and notes and progress to standard error. A mistake gives one"
    "\nmessage and a non-zero exit status; a skipped image does not. For completion in bash, add"
    '\n`eval "$(_FEATX_COMPLETE=bash_source featx)"` to `.bashrc`; zsh and fish work alike.'
)
for name, command in main.commands.items():
    context = click.Context(command, info_name=f"featx {name}", terminal_width=96)
    print(f"\n## {name}\n\n```text\n{command.get_help(context)}\n```")
