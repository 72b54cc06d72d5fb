"""Short float32 vectors that numba keeps in registers.

A loop over 24 factors is too short for the auto-vectoriser, which would also keep its sums in memory. A `Vector` is
an array of eight-float LLVM vectors, because LLVM splits a vector whose length is no power of two into scalars.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

REGISTER = 8
_CACHE_LINE = 64
_FLOATS = ir.VectorType(ir.FloatType(), REGISTER)
_INDEX = ir.IntType(32)


def aligned_zeros(*shape: int) -> NDArray[np.float32]:
    """Return zeros that start on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape))
    buffer = np.zeros(size + _CACHE_LINE // 4, np.float32)
    start = -buffer.ctypes.data % _CACHE_LINE // 4
    return buffer[start : start + size].reshape(shape)


class Vector(types.Type):
    """The numba type of `width` floats."""

    def __init__(self, width: int) -> None:
        self.registers = width // REGISTER
        super().__init__(f"Vector{width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.ArrayType(_FLOATS, vector.registers))


def _addresses(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, vector: Vector) -> list[Any]:
    data = context.make_array(array_type)(context, builder, array).data
    first = builder.bitcast(builder.gep(data, [offset]), _FLOATS.as_pointer())
    return [builder.gep(first, [_INDEX(register)]) for register in range(vector.registers)]


def _register(builder: Any, value: Any, register: int) -> Any:
    if isinstance(value.type, ir.ArrayType):
        return builder.extract_value(value, register)
    first = builder.insert_element(_FLOATS(ir.Undefined), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, REGISTER)(None))


def _pack(builder: Any, registers: list[Any]) -> Any:
    vector = ir.ArrayType(_FLOATS, len(registers))(ir.Undefined)
    for index, register in enumerate(registers):
        vector = builder.insert_value(vector, register, index)
    return vector


def _elementwise(vector: Vector, operation: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = ([_register(builder, value, index) for value in arguments] for index in range(vector.registers))
        return _pack(builder, [operation(builder, *values) for values in operands])

    return generate


@intrinsic(prefer_literal=True)
def zeros(typing_context: Any, width: Any) -> Any:
    """Return a vector of zeros. `width` is a constant multiple of eight."""
    vector = Vector(width.literal_value)
    return vector(width), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic(prefer_literal=True)
def load(typing_context: Any, array: Any, offset: Any, width: Any) -> Any:
    """Read `width` floats, `offset` floats into a contiguous array of any shape. Bounds are not checked."""
    vector = Vector(width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses = _addresses(context, builder, array, arguments[0], arguments[1], vector)
        return _pack(builder, [builder.load(address, align=4) for address in addresses])

    return vector(array, types.intp, width), generate


@intrinsic
def store(typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write a vector, `offset` floats into a contiguous array of any shape. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for index, address in enumerate(_addresses(context, builder, array, arguments[0], arguments[1], vector)):
            builder.store(_register(builder, arguments[2], index), address, align=4)

    return types.void(array, types.intp, vector), generate


@intrinsic
def multiply_add(typing_context: Any, factor: Any, vector: Any, addend: Any) -> Any:
    """Return `factor * vector + addend`, for a scalar or vector factor."""

    def operation(builder: Any, a: Any, b: Any, c: Any) -> Any:
        return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

    factor = factor if isinstance(factor, Vector) else types.float32
    return vector(factor, vector, addend), _elementwise(vector, operation)


@intrinsic
def positive_part(typing_context: Any, vector: Any) -> Any:
    """Return the vector with its negative entries set to zero."""

    def operation(builder: Any, a: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, _FLOATS(None)), a, _FLOATS(None))

    return vector(vector), _elementwise(vector, operation)


@intrinsic
def dot(typing_context: Any, left: Any, right: Any) -> Any:
    """Return the inner product of two vectors."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        partial = _FLOATS(None)
        for index in range(left.registers):
            product = builder.fmul(*(_register(builder, value, index) for value in arguments), flags=["contract"])
            partial = builder.fadd(product, partial, flags=["contract"])
        total = ir.FloatType()(0)
        for lane in range(REGISTER):
            total = builder.fadd(total, builder.extract_element(partial, _INDEX(lane)), flags=["reassoc"])
        return total

    return types.float32(left, right), generate


@intrinsic
def trailing_zeros(typing_context: Any, word: Any) -> Any:
    """Return the position of an integer's lowest set bit."""
    return word(word), lambda context, builder, signature, arguments: builder.cttz(arguments[0], ir.IntType(1)(0))
