"""The routes that search a store."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request
from pydantic import BaseModel

from ekphra.images.decode import jpeg_url
from ekphra.schema.results import Hit
from ekphra_services.engine.admission import Admission
from ekphra_services.web.bodies import BODY, read_parts
from ekphra_services.web.tickets import invalid

Search = Callable[[str | bytes, int], Awaitable[list[Hit]]]
Hits = dict[str, list[dict[str, Any]]]


class Shape(BaseModel, extra="forbid"):
    count: int = 10
    thumbnails: bool = False


class ByText(Shape):
    text: str


def add_search(app: FastAPI, search: Search, admission: Admission) -> None:
    async def hits(query: str | bytes, shape: Shape) -> Hits:
        return {
            "hits": [
                hit.to_dict() | ({"thumbnail": jpeg_url(hit.thumbnail)} if shape.thumbnails and hit.thumbnail else {})
                for hit in await search(query, shape.count)
            ]
        }

    @app.get("/v1/search")
    async def search_by_text(query: Annotated[ByText, Query()]) -> Hits:
        """The stored images that suit a description best: each a result with a `score`."""
        return await hits(query.text, query)

    @app.post("/v1/search", openapi_extra=BODY)
    async def search_by_picture(request: Request, shape: Annotated[Shape, Query()]) -> Hits:
        """The stored images that are most like the one that is uploaded."""
        (part,) = await read_parts(request, admission, {}, most=1)
        if others := [name for name, value in part.fields.items() if value and name != "id"]:
            raise invalid(f"{others[0]}: a search by picture takes only the picture, and options in the query")
        if part.error:
            raise part.error
        return await hits(part.image, shape)
