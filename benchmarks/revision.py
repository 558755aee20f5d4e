"""python -m benchmarks.revision REV times this checkout beside a git revision, turn by turn."""

import compileall
import shutil
import statistics
import subprocess
import sys

from benchmarks.common import (
    FEATX,
    SHARED,
    SUBSETS,
    caltech,
    cosines,
    fresh,
    require,
    run,
    standin,
    table,
    vectors_of,
)

RELEASE = "6ba6532"
"""The revision that the tables of before and after compare with."""


def checked_out(revision):
    (folder := fresh("revision")).mkdir()
    archive = subprocess.check_output(["git", "archive", revision, "featx"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder.resolve()


def compare(revision):
    folders = {"then": checked_out(revision), "now": "."}
    for folder in folders.values():  # so that neither side compiles its source at every start
        compileall.compile_dir(f"{folder}/featx", quiet=1)
    homes = {side: fresh(f"revision-{side}") for side in folders}
    weights, photo = ("--weights", standin()), next((SHARED / "data/camera").glob("*.[jJ]*"))

    def featx(side, *arguments):
        arguments = [str(one).replace("HOME", str(homes[side])) for one in arguments]
        return run(FEATX[0], "-P", *FEATX[1:], *arguments, PYTHONPATH=str(folders[side]))

    def row(name, times, *arguments, anew=None):
        seconds = {side: [] for side in folders}
        for _ in range(times):
            for side in folders:
                if anew:
                    shutil.rmtree(homes[side] / anew, ignore_errors=True)
                seconds[side].append(featx(side, *arguments).seconds)
        then, now = map(statistics.median, seconds.values())
        return [name, times, f"{then:.3f}", f"{now:.3f}", f"{then / now:.2f}x"]

    small = "run", SHARED / "data/caltech20", "-o", "HOME/out", *weights, "--layer", "pool5"
    large = "extract", SUBSETS / "cifar-100000", "HOME/large", "--weights"
    large += ("tests/released/1/weights.safetensors",)
    for side in folders:
        featx(side, *small)
        featx(side, "extract", SHARED / "data/camera", "HOME/few", *weights)
        featx(side, "extract", SHARED / "data/caltech20", "HOME/tuned", *weights)
    rows = [
        row("`run` on caltech20", 5, *small, anew="out"),
        row("The same again, idle", 15, *small),
        row(
            "`extract`, Caltech-101", 3, "extract", caltech(), "HOME/store", *weights, anew="store"
        ),
        row("The same again, idle", 25, "extract", caltech(), "HOME/store"),
        row("`query`, cold", 25, "query", "HOME/store", photo),
        row("`extract`, 100,000 images with LeNet", 1, *large, anew="large"),
        row("The same again, idle", 15, *large),
    ]
    for store in ("store", "few", "large"):
        then, now = (vectors_of(home / store) for home in homes.values())
        require(cosines(then, now) >= 0.999, f"the vectors in {store}")
    return table(["Command", "Runs", f"{revision}, s", "Now, s", "Speed"], rows)


if __name__ == "__main__":
    print(compare(sys.argv[1]))
