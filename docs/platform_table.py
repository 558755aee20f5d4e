"""Rewrite the table of platforms in formats.md, by resolving featx's dependencies for each."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).resolve().parent
MARKER = "<!-- platforms -->\n"
PYTHON_VERSIONS = ("3.11", "3.12", "3.13", "3.14", "3.15")
# Each row's title, with uv's name for the platform and the macOS version.
PLATFORMS = {
    "Linux x86-64, glibc 2.28 (RHEL 8)": ("x86_64-manylinux_2_28", ""),
    "Linux x86-64, glibc 2.35 (Ubuntu 22.04)": ("x86_64-manylinux_2_35", ""),
    "Linux ARM64, glibc 2.28": ("aarch64-manylinux_2_28", ""),
    "Linux x86-64, musl (Alpine)": ("x86_64-unknown-linux-musl", ""),
    "Windows x86-64": ("x86_64-pc-windows-msvc", ""),
    "Windows ARM64": ("aarch64-pc-windows-msvc", ""),
    "macOS 15, Apple silicon": ("aarch64-apple-darwin", "15.0"),
    "macOS 14, Apple silicon": ("aarch64-apple-darwin", "14.0"),
    "macOS 13, Apple silicon": ("aarch64-apple-darwin", "13.0"),
    "macOS 15, Intel": ("x86_64-apple-darwin", "15.0"),
}


def resolve_dependencies(
    title: str, python_version: str, *options: str
) -> subprocess.CompletedProcess[str]:
    platform, macos_version = PLATFORMS[title]
    command = [sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", *options]
    command += ["--python-platform", platform, "--python-version", python_version]
    command += ["--quiet", "--no-header", "--no-annotate"]
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": macos_version}
    return subprocess.run(
        command, cwd=DOCS_DIRECTORY.parent, env=environment, capture_output=True, text=True
    )


def describe_support(title: str, python_version: str) -> str:
    """Return the table cell for the platform `title` and `python_version`."""
    wheels_only = resolve_dependencies(title, python_version, "--only-binary", ":all:")
    if wheels_only.returncode:
        blocker = re.search(r"featx\s+depends\s+on\s+([\w-]+)", wheels_only.stderr)
        if not blocker:
            sys.exit(wheels_only.stderr)
        return f"No: `{blocker[1]}`"
    # Without --only-binary, an installer prefers a newer source release to an older wheel.
    default = resolve_dependencies(title, python_version)
    default.check_returncode()
    source_pins = set(default.stdout.splitlines()) - set(wheels_only.stdout.splitlines())
    source_names = sorted(f"`{pin.partition('==')[0]}`" for pin in source_pins)
    return f"Compiles {', '.join(source_names)}" if source_names else "Yes"


def write_table() -> None:
    rows = [["Platform", *(f"Python {version}" for version in PYTHON_VERSIONS)]]
    rows.append(["---"] * len(rows[0]))
    with ThreadPoolExecutor(len(PYTHON_VERSIONS)) as pool:
        for title in PLATFORMS:
            rows.append([title, *pool.map(partial(describe_support, title), PYTHON_VERSIONS)])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    page = DOCS_DIRECTORY / "formats.md"
    before, _, after = page.read_text("utf-8").split(MARKER)
    page.write_text(MARKER.join([before, table, after]), "utf-8")


if __name__ == "__main__":
    write_table()
