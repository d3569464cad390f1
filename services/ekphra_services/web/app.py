"""The HTTP routes of `ekphra serve`."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect

from ekphra.describer import MAX_LAYOUT_BYTES, read_layout
from ekphra.images.decode import jpeg_url, small_jpeg
from ekphra.schema import items
from ekphra.schema.results import Result
from ekphra_services.engine.batcher import Priority
from ekphra_services.engine.engine import Engine
from ekphra_services.telemetry import span
from ekphra_services.web.base import PREVIEW_QUALITY, PREVIEW_SIDE, new_app, reply
from ekphra_services.web.bodies import BODY, MAX_BATCH, Part, read_body, read_parts
from ekphra_services.web.search import add_search
from ekphra_services.web.tickets import from_pairs, invalid, parameters, read_ticket

Value = TypeVar("Value")

LAYOUT_BODY = {"requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}}}
IMAGES_ONLY = ("uri", "preview")
REPLIES: dict[int | str, dict[str, Any]] = {
    "default": {"model": Result, "description": "A result with an error"},
    200: {"model": Result},
}


def build_app(engine: Engine, unready: Callable[[], str | None]) -> FastAPI:
    features = {"caption": True, "layout": True, "search": engine.store, "prompt": engine.larger}
    app, admission = new_app([name for name, has in features.items() if has]), engine.admission
    add_search(app, engine.search, admission)

    async def answer(part: Part, priority: Priority) -> tuple[Result, dict[str, str]]:
        item = part.item()
        result = await engine.caption(item, "http", priority)
        if result.error or not (part.fields.get("preview") and isinstance(item, items.Request)):
            return result, {}
        jpeg = await asyncio.to_thread(small_jpeg, item.image, PREVIEW_SIDE, PREVIEW_QUALITY)
        return result, {"preview": jpeg_url(jpeg)}

    @app.post("/v1/caption", responses=REPLIES, openapi_extra=BODY | {"parameters": parameters()})
    async def caption(request: Request) -> Response:
        """Caption one image: a multipart upload, a JSON object, or else the body itself."""
        with span("POST /v1/caption", request.headers):
            (part,) = await read_parts(request, admission, _query(request), most=1)
            with admission.hold(len(part.image)):
                result, more = await _unless_abandoned(answer(part, Priority.CALL), request)
        return reply(result, **more)

    @app.post("/v1/captions", openapi_extra=BODY | {"parameters": parameters("id", "uri")})
    async def captions(request: Request) -> Response:
        """Caption a batch: several files, or a JSON list. `results` has one for each, in order, errors included."""
        window = asyncio.Semaphore(2 * engine.slots)  # so that a batch shares the queue as a stream does

        async def one(part: Part) -> dict[str, Any]:
            async with window:
                result, more = await answer(part, Priority.STREAM)
            return result.to_dict() | more

        async def every(parts: list[Part]) -> list[dict[str, Any]]:
            return await asyncio.gather(*map(one, parts))

        with span("POST /v1/captions", request.headers):
            parts = await read_parts(request, admission, _query(request, "id", "uri"), MAX_BATCH)
            with admission.hold(sum(len(part.image) for part in parts)):
                return JSONResponse({"results": await _unless_abandoned(every(parts), request)})

    @app.post("/v1/describe", responses=REPLIES, openapi_extra=LAYOUT_BODY | {"parameters": parameters(*IMAGES_ONLY)})
    async def describe(request: Request) -> Response:
        """Caption boxes alone. The body is JSON with `objects`, as a result has them."""
        with span("POST /v1/describe", request.headers):
            ticket = read_ticket(_query(request, *IMAGES_ONLY))
            objects = read_layout(await read_body(request, admission, MAX_LAYOUT_BYTES))
            with admission.hold(0):
                return reply(await engine.describe(objects, ticket, "http"))

    @app.get("/v1/labels")
    async def labels() -> list[str]:
        """What a layout's objects may be."""
        return list((await engine.describer()).model.vocabulary.labels)

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/healthz", response_class=PlainTextResponse)
    async def liveness() -> Response:
        """503, with the cause, if the process should be restarted."""
        return _health(engine.health.why_not_alive())

    @app.get("/readyz", response_class=PlainTextResponse)
    async def readiness() -> Response:
        """503, with the cause, if calls should go elsewhere."""
        return _health(unready())

    for private in ("pooled", "previews"):  # no part of the JSON form
        del app.openapi()["components"]["schemas"]["Result"]["properties"][private]
    return app


def _health(cause: str | None) -> Response:
    return PlainTextResponse(cause or "ok", 503 if cause else 200)


def _query(request: Request, *without: str) -> dict[str, Any]:
    """Checked before the body is read. An error's result has its id and metadata from here."""
    fields = from_pairs(request.query_params.multi_items())
    request.state.ticket = items.Ticket(id=fields.get("id", ""), metadata=fields.get("metadata", {}))
    if unused := fields.keys() & without:
        raise invalid(f"{min(unused)}: {request.url.path} has no such option")
    return fields


async def _unless_abandoned(work: Coroutine[Any, Any, Value], request: Request) -> Value:
    """Withdraw the work if the caller hangs up first."""

    async def hang_up() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, watch = asyncio.create_task(work), asyncio.create_task(hang_up())
    try:
        await asyncio.wait([working, watch], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        watch.cancel()
