"""Why an image has no pixels."""

from featx.errors import FeatxError


class UnreadableImage(FeatxError):
    """The message is the reason, without the file's name."""

    def __init__(
        self,
        reason: str,
        *,
        transient: bool = False,
        is_picture: bool = True,
        is_gone: bool = False,
    ) -> None:
        super().__init__(reason)
        self.transient = transient
        """The fault lies with the disk or the machine, so the same bytes may read next time."""
        self.is_picture, self.is_gone = is_picture, is_gone
