"""The HTTP routes of `ekphra review`. Those that aren't `async` read files, and FastAPI gives each a thread."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from pydantic import BaseModel

from ekphra.images.decode import small_jpeg
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.results import Hit
from ekphra_services.engine.admission import Admission
from ekphra_services.outputs.saved import Busy, Conflict, Mark, Row
from ekphra_services.web.base import PREVIEW_QUALITY, PREVIEW_SIDE, new_app
from ekphra_services.web.listing import Filter, Listing
from ekphra_services.web.search import add_search

if TYPE_CHECKING:
    from ekphra_services.store.store import Store

PAGE_ROWS, MOST_ROWS = 20, 5000
SEARCHES = 8  # at once
PICTURE_HEADERS = {"cross-origin-resource-policy": "same-origin", "cache-control": "private, max-age=60"}


class Wording(BaseModel, extra="forbid"):
    caption: str
    mark: Mark | None


class Edit(Wording):
    seen: Wording


def build_review(name: str, listing: Listing, store: "Store | None" = None) -> FastAPI:
    app = new_app(["review", "search"] if store else ["review"])

    @app.get("/v1/rows")
    def rows(
        wanted: Annotated[Filter, Depends()],
        after: str = "",
        count: Annotated[int, Query(ge=1, le=MOST_ROWS)] = PAGE_ROWS,
    ) -> Response:
        with _as_image_errors():
            page = listing.page(wanted, after, count)
        return JSONResponse(page | {"name": name, "rows": list(map(_shown, page["rows"]))})

    @app.get("/v1/rows/{key}/picture")
    def picture(key: str, side: Annotated[int, Query(ge=16, le=PREVIEW_SIDE)] = PREVIEW_SIDE) -> Response:
        """Found by its row's key and encoded anew, so no path is taken from a caller and no file is sent as it is."""
        with _as_image_errors():
            jpeg = small_jpeg(listing.saved.picture(key), side, PREVIEW_QUALITY)
        return Response(jpeg, headers=PICTURE_HEADERS, media_type="image/jpeg")

    @app.put("/v1/rows/{key}", dependencies=[Depends(_from_own_page)])
    def save(key: str, edit: Edit) -> Response:
        with _as_image_errors():
            try:
                row = listing.save(key, (edit.seen.caption, edit.seen.mark), edit.caption, edit.mark)
            except Conflict as conflict:
                error = {"code": "conflict", "message": str(conflict)}
                return JSONResponse({"error": error, "row": _shown(conflict.current)}, 409)
        return JSONResponse({"row": _shown(row)})

    @app.get("/healthz", response_class=PlainTextResponse)
    async def liveness() -> str:
        return "ok"

    if store:
        admission = Admission(SEARCHES)

        async def search(query: str | bytes, count: int) -> list[Hit]:
            with admission.hold(len(query)), _as_image_errors():
                return await asyncio.to_thread(store.search, query, count)

        add_search(app, search, admission)
    return app


def _from_own_page(request: Request) -> None:
    """A browser names the page that a write comes from, and no page can make it name another."""
    if request.headers.get("origin") != f"http://{request.headers.get('host')}":
        raise ImageError(ErrorCode.FORBIDDEN, "edits are taken only from this server's own page")


def _shown(row: Row) -> dict[str, Any]:
    return {"key": row.key, "mark": row.mark, "original": row.original, "result": row.result.to_dict()}


@contextmanager
def _as_image_errors() -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except KeyError as error:
        raise ImageError(ErrorCode.NOT_FOUND, "the output no longer has this image") from error
    except (Busy, OSError) as error:
        raise ImageError(ErrorCode.UNAVAILABLE, str(error)) from error
    except ValueError as error:
        raise ImageError(ErrorCode.INVALID_REQUEST, str(error)) from error
