"""Fields that a class gained after its release. Fingerprints, checkpoints and outputs spell whole objects out."""

from dataclasses import field, fields, is_dataclass
from typing import Any, TypeVar

Value = TypeVar("Value")


def later(default: Value) -> Value:
    """At its default the field isn't written, and no `repr` shows it, so what was stored earlier keeps its name."""
    return field(default=default, repr=False)


def stated(value: Any) -> Any:
    """A dataclass as it is written."""
    if not is_dataclass(value):
        return value
    contents = ((one, getattr(value, one.name)) for one in fields(value))
    return {one.name: stated(content) for one, content in contents if one.repr or content != one.default}
