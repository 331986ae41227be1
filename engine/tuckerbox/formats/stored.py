"""What a dataclass's fields are called in a file. A field may be renamed; its stored name may not."""

from functools import cache
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike
from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, ValidationInfo

T = TypeVar("T")


def stored(name: str, shape: str = "", dtype: DTypeLike = np.float64, *or_else: DTypeLike) -> Any:
    """For `Annotated`. An array also names its axes, and `np.floating` allows float32 and float64.

    Reading a file notes each axis's length in the context, and refuses an array that gives it another.
    """
    dtypes = (*((np.float32, np.float64) if dtype is np.floating else (dtype,)), *or_else)

    def checked(array: Any, info: ValidationInfo) -> Any:
        if array is not None:
            axes = zip(shape.split(), array.shape, strict=True)
            same = all(cast(Any, info.context).setdefault(axis, size) == size for axis, size in axes)
            if not same or array.dtype not in dtypes:
                raise ValueError("its parts do not fit together")
        return array

    described = Field(alias=name)
    described.metadata += [AfterValidator(checked)] if shape else []
    return described


def to_tree(record: object) -> dict[str, Any]:
    """A dataclass as what `container` writes."""
    return dict(_adapter(cast(Any, type(record))).dump_python([record], by_alias=True)[0])


def from_tree(kind: type[T], tree: dict[str, Any], axes: dict[str, int] | None = None) -> T:
    """Its arrays are the tree's, not copies. `axes` is filled with the lengths that they have."""
    return cast(T, _adapter(cast(Any, kind)).validate_python([tree], context={} if axes is None else axes)[0])


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # A bare dataclass would take no config.
    return TypeAdapter(list[kind], config=ConfigDict(arbitrary_types_allowed=True))
