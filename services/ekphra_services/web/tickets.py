"""Reads a request's id, metadata and options from a query string, a form or a JSON object."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ConfigDict, Field, Json, ValidationError, create_model

from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.items import Ticket
from ekphra.schema.options import OPTIONS, Decoding

_FIELDS: dict[str, tuple[Any, Any, str]] = {
    "id": (str, "", "Comes back in the result."),
    "metadata": (dict[str, str] | Json[dict[str, str]], {}, "A JSON object of strings, which comes back untouched."),
    "uri": (str, "", "Fetch the image from here, in place of an upload."),
    "preview": (bool, False, "Add the upright picture to the result, as a JPEG's data URL."),
    **{name: (option.kind, option.default, option.help) for name, option in OPTIONS.items()},
}
_ALIASED: dict[str, Any] = {  # as pydantic's models have attributes of their own, such as `schema`
    f"{name}_": (kind, Field(default, alias=name, description=text)) for name, (kind, default, text) in _FIELDS.items()
}
Fields = create_model("Fields", __config__=ConfigDict(extra="forbid", coerce_numbers_to_str=True), **_ALIASED)
SCHEMAS: dict[str, Any] = Fields.model_json_schema()["properties"]


def invalid(message: str) -> ImageError:
    return ImageError(ErrorCode.INVALID_REQUEST, message)


def summary(problems: Iterable[Any]) -> str:
    """Of pydantic's errors."""
    said = {next((part for part in one["loc"] if part not in ("query", "body")), "the body"): one for one in problems}
    return "; ".join(
        f"{name!s:.80}: {'there is no such option' if one['type'] == 'extra_forbidden' else one['msg']}"
        for name, one in list(said.items())[:5]
    )


def from_pairs(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in pairs:
        values[name] = [*values.get(name, ()), value] if name in OPTIONS and OPTIONS[name].repeated else value
    return read_fields(values)


def read_fields(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are given, in their types. A name that is no option is refused, with an `ImageError`."""
    try:
        plain = {name: _as_option(name, value) for name, value in values.items()}
        return Fields.model_validate(plain).model_dump(exclude_unset=True, by_alias=True)
    except ValidationError as error:
        raise invalid(summary(error.errors())) from error


def _as_option(name: str, value: Any) -> Any:
    """In JSON, a list of one may be that one, and an option that is JSON text may be the object itself."""
    if name in OPTIONS and OPTIONS[name].repeated and isinstance(value, str):
        return [value]
    return json.dumps(value) if name in ("schema", "extra") and isinstance(value, dict) else value


def merged(general: Mapping[str, Any], particular: Mapping[str, Any]) -> dict[str, Any]:
    return {**general, **particular, "metadata": general.get("metadata", {}) | particular.get("metadata", {})}


def read_ticket(fields: Mapping[str, Any]) -> Ticket:
    try:
        decoding = Decoding(**{name: fields[name] for name in OPTIONS if name in fields})
    except ValueError as error:
        raise invalid(str(error)) from error
    return Ticket(id=fields.get("id", ""), metadata=fields.get("metadata", {}), decoding=decoding)


def parameters(*without: str) -> list[dict[str, Any]]:
    """The fields, as OpenAPI describes a query."""
    return [
        {"name": name, "in": "query", "description": schema["description"], "schema": schema}
        for name, schema in SCHEMAS.items()
        if name not in without
    ]
