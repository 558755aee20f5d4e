"""A folder's images with their labels and splits, before there is a store."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from featx.errors import require_choice
from featx.files import digest_of
from featx.images.exclusion import without
from featx.images.find import Found, find_images
from featx.images.remote import Location
from featx.labelling.folders import Layout
from featx.labelling.published import standard_table
from featx.labelling.roles import stated_split
from featx.labelling.tables import LabelTable, label_of


@dataclass(frozen=True)
class Survey:
    folder: Location
    files: list[Found]
    """In order of path."""
    labels: Mapping[str, str]
    """By path, as are the splits and the columns. "" means none."""
    splits: Mapping[str, str]
    columns: Mapping[str, Mapping[str, str]]
    layout: Layout

    @classmethod
    def of(
        cls,
        source: Location,
        table: LabelTable | None = None,
        label_depth: int | None = None,
        exclude: Sequence[str] = (),
    ) -> "Survey":
        """Labels come from the table or the data set's own, and else from the folders."""
        folder = source.resolve()
        found = without(list(exclude), folder, find_images(source))
        files = sorted(found, key=lambda file: file.path)
        paths = [file.path for file in files]
        layout = Layout(label_depth).over(paths)
        splits = {path: layout.split(path) for path in paths}
        if not (table := table or standard_table(folder, layout, paths)):
            return cls(folder, files, {one: layout.label(one) for one in paths}, splits, {}, layout)
        rows = table.match(paths, folder)
        splits |= {path: splits[path] or stated_split(row.columns) for path, row in rows.items()}
        labels = {path: rows[path].label if path in rows else "" for path in paths}
        columns = {path: row.columns for path, row in rows.items()}
        return cls(folder, files, labels, splits, columns, Layout(None, False, roles=layout.roles))

    def classes(self, chosen: Sequence[str] | None = None) -> set[str]:
        """All of them, or the chosen ones, which must be there."""
        present = set(self.labels.values()) - {""}
        for name in map(label_of, chosen or ()):
            require_choice("class", name, present)
        return set(map(label_of, chosen or ())) or present

    def even_sample(self, classes: set[str], each: int, seed: int) -> list[Found]:
        """Up to `each` images of each class in each split but `test`."""
        taken: Counter[tuple[str, str]] = Counter()
        sample = []
        for file in shuffled((one for one in self.files if self.labels[one.path] in classes), seed):
            part = self.labels[file.path], self.splits[file.path]
            taken[part] += 1
            sample += [file] * (taken[part] <= each and part[1] != "test")
        return sorted(sample, key=lambda file: file.path)


def shuffled(files: Iterable[Found], seed: int) -> list[Found]:
    """A file keeps its rank when others come and go, so a second sample is mostly the first."""
    return sorted(files, key=lambda file: digest_of(seed, file.path))
