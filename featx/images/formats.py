"""Which files count as images."""

from functools import cache

MAX_PIXELS = 300_000_000
# In the EXIF Software tag of what featx draws, so that it never takes that for input.
OWN_MARK = "featx figure"

# Pillow knows these, but they are documents, films or data, and EPS would run Ghostscript.
_NOT_PICTURES = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
# Pictures that Pillow cannot decode, or of which it finds only a tiny preview.
UNSUPPORTED_SUFFIXES = frozenset(
    {".arw", ".cr2", ".cr3", ".dng", ".jxl", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw"}
)


@cache
def formats() -> tuple[str, ...]:
    """The Pillow formats that featx reads, the usual ones first."""
    from PIL import Image
    from pillow_heif import register_heif_opener

    Image.preinit()
    Image.init()
    register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    # Pillow's own limit, which has no setting per call, would refuse 200-megapixel phone photos.
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    return tuple(name for name in dict.fromkeys(["JPEG", *Image.ID]) if name not in _NOT_PICTURES)


@cache
def suffixes() -> frozenset[str]:
    from PIL import Image

    readable = {*formats(), "MPO"}
    known = {suffix for suffix, name in Image.registered_extensions().items() if name in readable}
    return UNSUPPORTED_SUFFIXES | known


def own_mark() -> bytes:
    from PIL import ExifTags, Image

    exif = Image.Exif()
    exif[ExifTags.Base.Software] = OWN_MARK
    return exif.tobytes()
