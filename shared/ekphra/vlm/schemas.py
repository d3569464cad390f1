"""Answers as data, held to a JSON Schema."""

import functools
import re
from collections.abc import Iterator
from typing import Any

import msgspec

FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


@functools.lru_cache(16)
def validator(schema: str) -> Any:
    """Raises `ValueError` for a schema that isn't one."""
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    parsed = msgspec.json.decode(schema)
    kind = jsonschema.validators.validator_for(parsed, jsonschema.Draft202012Validator)
    try:
        kind.check_schema(parsed)
    except jsonschema.SchemaError as error:
        raise ValueError(f"schema is not a JSON Schema: {error.message[:200]}") from None
    registry: Registry[Any] = Registry()  # which is empty, and fetches nothing
    resolver = registry.resolver_with_root(DRAFT202012.create_resource(parsed))
    for reference in _references(parsed):
        try:
            resolver.lookup(reference)
        except Unresolvable:
            raise ValueError(f"schema refers to {reference[:200]}, which isn't a part of it") from None
    return kind(parsed, registry=registry)


def checked_json(answer: str, schema: str) -> str:
    """The answer as one line of JSON, or a `ValueError` that says what is wrong with it."""
    from jsonschema.exceptions import best_match

    for text in (answer, *FENCED.findall(answer)):
        try:
            data = msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError):
            continue
        if error := best_match(validator(schema).iter_errors(data)):
            raise ValueError(f"doesn't follow the schema at {error.json_path}: {error.message[:200]}")
        return msgspec.json.encode(data).decode()
    raise ValueError("isn't JSON")


def _references(node: Any) -> Iterator[str]:
    if isinstance(node, dict) and isinstance(reference := node.get("$ref"), str):
        yield reference
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _references(child)
