"""Results as Arrow tables, with the user's columns beside them in their own types."""

import contextlib
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from ekphra.datasets.entry import Entry, as_text
from ekphra.schema.options import OPTIONS
from ekphra_services.outputs.rows import column_name

TEXT, NUMBER = pa.string(), pa.float64()
KINDS = {str: TEXT, float: NUMBER, int: pa.int64(), bool: pa.bool_(), tuple[str, ...]: pa.list_(TEXT)}
BOX = pa.struct(dict.fromkeys(["left", "top", "width", "height"], NUMBER))
SCHEMA = pa.schema(
    {
        "id": TEXT,
        "caption": TEXT,
        "confidence": NUMBER,
        "flags": pa.list_(TEXT),
        "model": TEXT,
        "objects": pa.list_(pa.struct({"label": TEXT, "score": NUMBER, "box": BOX})),
        "attributes": pa.list_(pa.struct({"word": TEXT, "score": NUMBER})),
        "candidates": pa.list_(pa.struct({"caption": TEXT, "confidence": NUMBER})),
        "decoding": pa.struct({name: KINDS.get(option.kind, TEXT) for name, option in OPTIONS.items()}),
        "error": pa.struct({"code": TEXT, "message": TEXT}),
    }
)
OWN = frozenset(SCHEMA.names)
MISFITS = (pa.ArrowException, TypeError, OverflowError)


def as_table(results: Sequence[dict[str, Any]], entries: Sequence[Entry]) -> pa.Table:
    table = pa.Table.from_pylist(list(results), SCHEMA)
    schemas = {id(entry.schema): entry.schema for entry in entries if entry.schema is not None}.values()
    declared = {field.name: field.type for schema in schemas for field in schema}
    for name in dict.fromkeys(name for entry in entries for name in entry.columns):
        column = _column([entry.columns.get(name) for entry in entries], declared.get(name))
        table = table.append_column(column_name(name, OWN), column)
    return table


def common_schema(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """A column whose types can't be reconciled becomes text."""
    types = dict(zip(SCHEMA.names, SCHEMA.types, strict=True))
    for field in (field for schema in schemas for field in schema if field.name not in OWN):
        pair = [pa.schema({"": kind}) for kind in (types.get(field.name, field.type), field.type)]
        try:
            types[field.name] = pa.unify_schemas(pair, promote_options="permissive").types[0]
        except MISFITS:
            types[field.name] = TEXT
    return pa.schema(types)


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    def column(field: pa.Field) -> Any:
        if field.name not in table.column_names:
            return pa.nulls(len(table), field.type)
        with contextlib.suppress(*MISFITS):
            return table[field.name].cast(field.type, safe=field.type != NUMBER)
        values = table[field.name].to_pylist()
        return _text_column(values) if field.type == TEXT else pa.array(values, field.type)

    return pa.table(list(map(column, schema)), schema=schema)


def _column(values: list[Any], declared: Any) -> pa.Array:
    for kind in (declared, None):
        with contextlib.suppress(*MISFITS):
            if "struct<>" not in str((column := pa.array(values, kind)).type):  # Parquet has no empty struct
                return column
    return _text_column(values)


def _text_column(values: list[Any]) -> pa.Array:
    return pa.array([None if value is None else as_text(value) for value in values], TEXT)
