"""What can go wrong with one image, and with a model."""

from enum import StrEnum


class ErrorCode(StrEnum):
    NOT_FOUND = "not_found"
    UNREADABLE = "unreadable"
    EMPTY = "empty"
    UNSUPPORTED_FORMAT = "unsupported_format"
    CORRUPT_IMAGE = "corrupt_image"
    TOO_LARGE = "too_large"
    MODEL_MISMATCH = "model_mismatch"
    INVALID_REQUEST = "invalid_request"
    FORBIDDEN = "forbidden"
    CRASHED = "crashed"
    OVERLOADED = "overloaded"
    UNAVAILABLE = "unavailable"
    INTERNAL = "internal"

    @property
    def retryable(self) -> bool:
        """Whether the same request may succeed later."""
        return self in (ErrorCode.UNREADABLE, ErrorCode.OVERLOADED, ErrorCode.UNAVAILABLE, ErrorCode.INTERNAL)


class ImageError(ValueError):
    """One image can't be captioned. The others are unaffected."""

    def __init__(self, code: ErrorCode, message: str, retry_after: float = 0) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.retry_after = retry_after  # seconds for which the source asks to be left alone

    def __str__(self) -> str:
        return self.message


class ModelError(ValueError):
    """A model can't be found, or its parts don't belong together."""
