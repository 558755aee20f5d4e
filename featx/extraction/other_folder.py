"""Tell a store's own images, wherever they are now, from another set given by mistake."""

from pathlib import Path

from featx.errors import FeatxError, option
from featx.images.find import Found
from featx.images.remote import Location, is_gone, on_disk
from featx.labelling.likeness import Likeness, recognise
from featx.labelling.records import Appearance
from featx.store import LabelHistory, Store
from featx.store.sync import Sync
from featx.store.writing import get_thumbnail_view

_SAMPLE = 24
_FEWEST_ON_A_CARD = 5


def is_another_folder(sync: Sync, folder: Location, *, is_list: bool, allowed: bool) -> bool:
    """Unless it is `allowed`, refuse what would cost most of the vectors by a slip."""
    store, old = sync.store, sync.store.source
    if old is None or not sync.stored_count:
        return False
    if Path(str(old)).is_relative_to(str(folder)):
        if is_list and not sync.was_list and sync.gone_count > sync.stored_count / 2:
            _refuse(allowed, store, f"holds the images of {old}, and the list lacks most of them")
        # Cards are mounted in one place, and cameras number their photos from 1.
        all_differ = sync.changed_count + sync.gone_count == sync.stored_count
        if not all_differ or sync.changed_count < _FEWEST_ON_A_CARD:
            return False
        if not LabelHistory(store).has_labels() or _share_recognised(sync, folder):
            return False
        _refuse(allowed, store, f"holds other pictures than those of the same names in {folder}")
        return True
    replaced = sync.changed_count * (1 - _share_recognised(sync, folder))
    if sync.gone_count + replaced <= sync.stored_count / 2:
        return False
    # Photos that have been moved may also have been sorted anew.
    if not is_gone(old) or replaced > sync.changed_count / 2:
        how = "are other pictures, or absent," if replaced else "are not"
        _refuse(allowed, store, f"holds the images of {old}, and most of them {how} in {folder}")
    return True


def _refuse(allowed: bool, store: Store, why: str) -> None:
    if not allowed:
        raise FeatxError(
            f"{store.path} {why}. For another folder use another store, or pass "
            f"{option('replace', True)} to drop them. Their labels would wait for them."
        )


def _share_recognised(sync: Sync, folder: Location) -> float:
    files = sync.changed(_SAMPLE)
    return (
        sum(_is_recognised(sync.store, file, folder) for file in files) / len(files) if files else 1
    )


def _is_recognised(store: Store, file: Found, folder: Location) -> bool:
    # Imported here, as an idle run decodes nothing.
    from featx.images.decode import decode_with_time
    from featx.images.identity import read_file
    from featx.images.unreadable import UnreadableImage

    try:
        with on_disk([file.file(folder)]) as (place,):
            content, identity = read_file(place)
            if store.vector_id_with(identity.digest):
                return True
            views = [store.spec.input_view, get_thumbnail_view(store)]
            (_, thumbnail), time = decode_with_time(content, views)
    except UnreadableImage:
        return True  # which is no sign of another picture
    before = store.appearance(store.vector_id_of(file.path) or 0)
    after = Appearance(thumbnail.ravel(), time)
    return recognise(before, after, lambda: store.thumbnails_beside(file.path)) >= Likeness.SIMILAR
