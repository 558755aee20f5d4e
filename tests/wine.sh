#!/bin/bash
# Run Windows's Python, with featx and its test tools, under Wine: tests/wine.sh -m featx demo
# Needs micromamba, and Debian's wine, wine64 and gcc-mingw-w64-x86-64-win32.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
home=$project/.venv-windows
python=$home/python

for program in micromamba wine x86_64-w64-mingw32-gcc; do
    command -v $program >/dev/null || { echo "$0 needs $program on the PATH." >&2; exit 1; }
done

if [ ! -e "$home/ready" ] || [ "$project/pyproject.toml" -nt "$home/ready" ]; then
    [ -e "$python/python.exe" ] ||
        micromamba create --yes --quiet --prefix "$python" --platform win-64 -c conda-forge python=3.11
    "$project/.venv/bin/uv" pip install --quiet --python-platform windows --python-version 3.11 \
        --target "$python/Lib/site-packages" -r "$project/pyproject.toml" \
        duckdb httpx hypothesis psutil pytest pytest-xdist
    # Wine 8 lacks this library, which extensions written in Rust load.
    x86_64-w64-mingw32-gcc -shared -o "$python/bcryptprimitives.dll" -xc - -ladvapi32 <<'C'
unsigned char SystemFunction036(void *buffer, unsigned long size);
__declspec(dllexport) int ProcessPrng(void *buffer, unsigned long long size) {
    return SystemFunction036(buffer, size);
}
C
    touch "$home/ready"
fi

export WINEPREFIX="$home/wine" WINEDEBUG=-all
export WINEPATH="Z:$python;Z:$python/Library/bin"
export WINEDLLOVERRIDES="mscoree,mshtml,winedbg.exe=;ucrtbase=n,b"
export KMP_AFFINITY=disabled # or torch's OpenMP stops at import
export PYTHONPATH="Z:$project"
# The share \\server\share, for the test of UNC paths.
[ -e "$WINEPREFIX/dosdevices" ] || wine wineboot --init 2>/dev/null
mkdir -p "$WINEPREFIX/dosdevices/unc/server/share"
export FEATX_TEST_SHARE='\\server\share'
# Through pipes, as Python under Wine 8 cannot start on a file or on /dev/null.
: | wine "$python/python.exe" "$@" 2>&1 | cat
