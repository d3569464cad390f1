"""Reads a request's id, metadata and options from a query string or a form."""

from collections.abc import Iterable
from typing import Any

from pydantic import ConfigDict, Field, Json, ValidationError, create_model

from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.items import Ticket
from ekphra.schema.options import OPTIONS, Decoding

_FIELDS: dict[str, Any] = {
    "id": (str, Field("", description="Comes back in the result.")),
    "metadata": (Json[dict[str, str]], Field("{}", description="A JSON object of strings, returned untouched.")),
    **{name: (option.kind, Field(option.default, description=option.help)) for name, option in OPTIONS.items()},
}
Fields = create_model("Fields", __config__=ConfigDict(extra="forbid"), **_FIELDS)
PARAMETERS = {
    "parameters": [
        {"name": name, "in": "query", "description": schema["description"], "schema": schema}
        for name, schema in Fields.model_json_schema()["properties"].items()
    ]
}


def read_ticket(pairs: Iterable[tuple[str, str]]) -> Ticket:
    """Raises `ImageError`, for a name that is no option too."""
    values: dict[str, Any] = {}
    for name, value in pairs:
        values[name] = [*values.get(name, ()), value] if name in OPTIONS and OPTIONS[name].repeated else value
    try:
        given = Fields(**values).model_dump(exclude_unset=True)
        return Ticket(id=given.pop("id", ""), metadata=given.pop("metadata", {}), decoding=Decoding(**given))
    except ValidationError as error:
        problems = (f"{problem['loc'][0]!s:.80}: {problem['msg']}" for problem in error.errors()[:5])
        raise ImageError(ErrorCode.INVALID_REQUEST, "; ".join(problems)) from error
    except ValueError as error:
        raise ImageError(ErrorCode.INVALID_REQUEST, str(error)) from error
