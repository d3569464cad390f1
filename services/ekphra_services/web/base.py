"""What `serve` and `review` have in common: the page, and an error as a result."""

from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.items import Ticket
from ekphra.schema.results import Result
from ekphra_services.telemetry import count
from ekphra_services.web.tickets import invalid, summary

PAGE = Path(__file__).with_name("page")
POLICY = {"content-security-policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"}
NO_TELEMETRY: Any = dict.fromkeys(["tracing", "metrics", "logs", "auto_configure"], False)
PREVIEW_SIDE, PREVIEW_QUALITY = 1280, 82
STATUSES = {  # the rest are 400
    ErrorCode.FORBIDDEN: 403,
    ErrorCode.NOT_FOUND: 404,
    ErrorCode.TOO_LARGE: 413,
    ErrorCode.UNSUPPORTED_FORMAT: 415,
    ErrorCode.OVERLOADED: 429,
    ErrorCode.INTERNAL: 500,
    ErrorCode.MODEL_MISMATCH: 500,
    ErrorCode.UNREADABLE: 503,
    ErrorCode.UNAVAILABLE: 503,
}


class PageFiles(StaticFiles):
    def file_response(self, *arguments: Any, **keywords: Any) -> Response:
        response = super().file_response(*arguments, **keywords)
        response.headers["cache-control"] = "no-cache"  # or after an upgrade a browser may mix old files with new
        return response


def new_app(features: Collection[str]) -> FastAPI:
    """The page shows only the parts that `features` names."""
    # FastAPI's own pages load from a CDN, and its own telemetry would record query strings, which hold signed URIs.
    app = FastAPI(title="Ekphra", version=version("ekphra"), docs_url=None, redoc_url=None, telemetry=NO_TELEMETRY)
    app.mount("/page", PageFiles(directory=PAGE))

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        text = (PAGE / "index.html").read_text("utf-8")
        return HTMLResponse(text.replace("$features", " ".join(features)), headers=POLICY)

    @app.exception_handler(ImageError)
    async def refused(request: Request, error: ImageError) -> Response:
        ticket = getattr(request.state, "ticket", None) or Ticket(id=request.query_params.get("id", ""))
        return reply(count("http", ticket.fail(error.code, error.message)))

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        return await refused(request, invalid(summary(error.errors())))

    @app.exception_handler(ClientDisconnect)
    async def abandoned(request: Request, error: Exception) -> Response:
        return Response(status_code=499)

    return app


def reply(result: Result, **more: str) -> Response:
    status = STATUSES.get(result.error.code, 400) if result.error else 200
    return JSONResponse(result.to_dict() | more, status, {"retry-after": "1"} if status in (429, 503) else None)
