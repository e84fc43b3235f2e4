"""The errors that workerwatch raises."""


class WorkerwatchError(Exception):
    """Anything that can be explained to a user in one line."""


class Unavailable(WorkerwatchError):  # noqa: N818 - reads better in `except` without the suffix
    """The registry could not be reached, is overloaded, or answered nonsense. Worth another try."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Refused(WorkerwatchError):  # noqa: N818 - as above
    """The request was understood and turned down; `status` is the HTTP status. The same again will be too."""

    def __init__(self, message: str, status: int = 400, field: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.field = field
