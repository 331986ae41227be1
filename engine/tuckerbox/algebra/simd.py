"""A vector of LANES floats for numba kernels.

numba vectorises long loops only, and ours are as short as the rank. LLVM maps this type onto whatever
registers the processor has. `load` and `store` take a flat position in a C-contiguous array and check
no bounds, so arrays are made with `padded` widths.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from tuckerbox.algebra.compiling import one_at_a_time

F = TypeVar("F", bound=Callable[..., Any])

LANES = 16


def kernel(function: F) -> F:
    """Compile a function, once per machine. It may reorder sums, but keeps NaN and infinity."""
    fast = {"contract", "reassoc", "nsz", "arcp"}
    compiled = numba.njit(function, nogil=True, cache=True, fastmath=fast, error_model="numpy")
    return cast(F, one_at_a_time(compiled))


def inlined(function: F) -> F:
    """A small part of a kernel, compiled into its caller."""
    return cast(F, numba.njit(function, inline="always"))


def _intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(definition))


@inlined
def padded(width: int) -> int:
    return (width + LANES - 1) // LANES * LANES


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


register_model(_Vector)(_VectorModel)


def _address(context: Any, builder: Any, array: Any, arguments: Any) -> Any:
    data = context.make_array(array)(context, builder, arguments[0]).data
    vector = context.get_value_type(_Vector(array.dtype))
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())


def _splat(builder: Any, vector: Any, value: Any) -> Any:
    first = builder.insert_element(vector(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, vector(None), ir.VectorType(ir.IntType(32), LANES)(None))


def _call(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    element = "f32" if isinstance(arguments[-1].type.element, ir.FloatType) else "f64"
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}{element}")
    return builder.call(function, arguments, fastmath=("reassoc",))


@_intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, arguments), align=4)

    return _Vector(array.dtype)(array, types.intp), generate


@_intrinsic
def load_coded(_: Any, array: Any, position: Any, centres: Any, units: Any, at: Any, step: Any) -> Any:
    """`load`, for floats. Integers are codes, of centres[at:] + step * units[at:] * codes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entries = builder.load(_address(context, builder, array, arguments), align=1)
        if array.dtype == centres.dtype:
            return entries
        centre, unit = (
            builder.load(_address(context, builder, kind, (given, arguments[4])), align=4)
            for kind, given in ((centres, arguments[2]), (units, arguments[3]))
        )
        scaled = builder.fmul(builder.sitofp(entries, unit.type), _splat(builder, unit.type, arguments[5]))
        return _call(builder, "fmuladd", unit.type, [scaled, unit, centre])

    return _Vector(centres.dtype)(array, types.intp, centres, units, types.intp, centres.dtype), generate


@_intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, arguments), align=4)

    return types.void(array, types.intp, _Vector(array.dtype)), generate


@_intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """A hint that this place will soon be read. It may lie outside the array."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, arguments), ir.IntType(8).as_pointer())
        flags = [ir.IntType(32)(flag) for flag in (0, 3, 1)]  # to read, in every cache, as data
        signature = ir.FunctionType(ir.VoidType(), [address.type, *(flag.type for flag in flags)])
        builder.call(
            cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0"), [address, *flags]
        )

    return types.void(array, types.intp), generate


@_intrinsic
def splat(_: Any, like: Any, value: Any) -> Any:
    """`value` in every lane, in the precision of the array `like`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _splat(builder, context.get_value_type(signature.return_type), arguments[1])

    return _Vector(like.dtype)(like, like.dtype), generate


@_intrinsic
def total(_: Any, vector: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        element = arguments[0].type.element
        return _call(builder, "vector.reduce.fadd", element, [element(0), arguments[0]])

    return vector.dtype(vector), generate


@_intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    return vector(vector), lambda _, builder, __, given: _call(builder, "sqrt", given[0].type, list(given))


@_intrinsic
def by_sign(_: Any, vector: Any, if_positive: Any, otherwise: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.select(
            builder.fcmp_ordered(">", arguments[0], arguments[0].type(None)), *arguments[1:]
        )

    return vector(vector, vector, vector), generate


def _define(symbol: Any, instruction: str) -> None:
    @_intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=("contract",))

        return left(left, right), generate

    def choose(left, right):  # type: ignore[no-untyped-def]  # numba compares the two signatures
        return (
            (lambda left, right: apply(left, right)) if isinstance(left, _Vector) and left == right else None
        )

    overload(symbol)(choose)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
