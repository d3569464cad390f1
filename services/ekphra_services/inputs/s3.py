"""The S3 client, and whose fault its errors are."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.system.extras import require_extra
from ekphra_services.inputs.http import status_error

CONNECTIONS = 64
TIMEOUT = 20  # seconds of silence
ANONYMOUS_SECONDS = 60  # then credentials are looked for again, as their provider may have been down

# S3 gives these for our own bad credentials, clock or region. The request isn't at fault, so it is tried again.
OUR_FAULTS = frozenset(
    """ExpiredToken InvalidAccessKeyId InvalidToken SignatureDoesNotMatch TokenRefreshRequired RequestTimeTooSkewed
    RequestTimeout AuthorizationHeaderMalformed""".split()  # noqa: SIM905
)


class S3:
    """With no credentials, requests go unsigned, which a public bucket accepts."""

    def __init__(self) -> None:
        self._client: Any = None
        self._anonymous_since: float | None = None
        self._lock = threading.Lock()

    def client(self) -> Any:
        require_extra("s3", "Reading from S3")
        import boto3
        from botocore import UNSIGNED
        from botocore.config import Config

        with self._lock:
            expired = self._anonymous_since and time.monotonic() - self._anonymous_since > ANONYMOUS_SECONDS
            if self._client is None or expired:
                session = boto3.Session()
                self._anonymous_since = None if session.get_credentials() else time.monotonic()
                config = Config(
                    max_pool_connections=CONNECTIONS,
                    retries={"total_max_attempts": 2},
                    connect_timeout=TIMEOUT,
                    read_timeout=TIMEOUT,
                    signature_version=UNSIGNED if self._anonymous_since else None,
                )
                self._client = session.client("s3", config=config)
            return self._client

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Raises the client's errors as `ImageError`."""
        require_extra("s3", "Reading from S3")
        from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError
        from urllib3.exceptions import HTTPError

        try:
            yield
        except ParamValidationError as error:
            raise ImageError(ErrorCode.INVALID_REQUEST, "the URI names no object") from error
        except ClientError as error:
            cause, reply = error.response["Error"]["Code"], error.response["ResponseMetadata"]
            if self._anonymous_since and reply["HTTPStatusCode"] == 403:
                cause = f"{cause}, and no AWS credentials were found"
            elif cause not in OUR_FAULTS:
                raise status_error(reply["HTTPStatusCode"], reply["HTTPHeaders"]) from error
            raise ImageError(ErrorCode.UNAVAILABLE, f"the object store answered {cause}") from error
        except (BotoCoreError, HTTPError) as error:
            message = f"the object store can't be used: {type(error).__name__}"
            raise ImageError(ErrorCode.UNAVAILABLE, message) from error
