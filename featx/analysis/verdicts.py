"""What a person has said on the page about an audit's findings."""

import pandas as pd

from featx.files import digest_of
from featx.store import Store
from featx.store.notes import PageNotes


def finding_keys(findings: pd.DataFrame, store: Store) -> list[str]:
    """A verdict follows a renamed file, and lapses with the label that it was about."""
    present = list(store.vector_ids_at(findings["path"]))
    digests = dict(
        zip(present, (one.digest.hex() for one in store.originals(present)), strict=True)
    )
    about = findings.assign(digest=[digests.get(path, "") for path in findings["path"]])
    about["judged"] = about["judged"].where(about["issue"].isin(["wrong_label", "outlier"]), "")
    columns = ["issue", "digest", "judged"]
    # Only their paths tell identical files apart.
    about["path"] = about["path"].where(about.duplicated(columns, keep=False), "")
    return [digest_of(*row) for row in about[[*columns, "path"]].itertuples(index=False)]


def with_verdicts(findings: pd.DataFrame, store: Store) -> pd.DataFrame:
    """A further column `verdict`: "accepted", "dismissed" or ""."""
    verdicts = PageNotes(store).verdicts
    return findings.assign(verdict=[verdicts.get(key, "") for key in findings["key"]])
