"""Text files that people type or export."""

from pathlib import Path

import webencodings

from featx.errors import FeatxError


def require_file(file: Path, kind: str, most_megabytes: int) -> None:
    if not file.exists():
        raise FeatxError(f"The {kind} {file} does not exist.")
    if file.stat().st_size > most_megabytes * 2**20:
        raise FeatxError(f"The {kind} {file} is larger than the limit of {most_megabytes} MB.")


def read_text(file: Path, kind: str, most_megabytes: int) -> str:
    require_file(file, kind, most_megabytes)
    try:
        return webencodings.decode(file.read_bytes(), "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FeatxError(
            f"The {kind} {file} is not UTF-8 text (line {line}). Save it with the encoding UTF-8; "
            'a spreadsheet calls that "CSV UTF-8".'
        ) from None
