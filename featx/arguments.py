"""Check a public function's arguments against its annotations. pydantic is too slow to import."""

import functools
import inspect
import numbers
import os
import reprlib
import types
import typing
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from featx.errors import FeatxError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# For each annotation: how a message names it, and the types that will do.
_KINDS: dict[Any, tuple[str, Any]] = {
    bool: ("True or False", (numbers.Integral, np.bool_, types.NoneType)),
    int: ("a whole number", numbers.Integral),
    float: ("a number", numbers.Real),
    str: ("a string", str),
    os.PathLike: ("a path", os.PathLike),
    Sequence: ("a list", Iterable),
    Iterable: ("a list", Iterable),
    tuple: ("a tuple", (tuple, list)),
    types.NoneType: ("None", types.NoneType),
}


def checked(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """A wrong type raises `FeatxError`. Annotations in quotes are left to the function itself."""
    parameters = inspect.signature(function).parameters

    @functools.wraps(function)
    def call(*positional: Parameters.args, **named: Parameters.kwargs) -> Result:
        for name, value in [*zip(parameters, positional, strict=False), *named.items()]:
            if name in parameters:
                require_type(name, value, parameters[name].annotation)
        return function(*positional, **named)

    return call


def require_type(name: str, value: object, annotation: Any) -> None:
    kinds = _kinds(annotation)
    text_for_list = isinstance(value, str | bytes) and not isinstance(
        value, kinds.get("a string", ())
    )
    number_for_bool = "True or False" in kinds and isinstance(value, int) and value not in (0, 1)
    if kinds and (text_for_list or number_for_bool or not isinstance(value, tuple(kinds.values()))):
        wanted = [kind for kind in kinds if kind != "a string" or "a path" not in kinds]
        raise FeatxError(
            f"{name} must be {' or '.join(wanted)}, not the {type(value).__name__} "
            f"{reprlib.repr(value)}."
        )


@functools.cache
def _kinds(annotation: Any) -> dict[str, Any]:
    if isinstance(annotation, str) or annotation in (Any, inspect.Parameter.empty):
        return {}
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    members = typing.get_args(annotation) if is_union else [annotation]
    classes = [typing.get_origin(member) or member for member in members]
    return dict(_KINDS.get(one) or (f"a {one.__name__}", one) for one in classes)
