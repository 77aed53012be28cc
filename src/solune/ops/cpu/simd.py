"""A vector of 16 floats for Numba, which LLVM maps onto whatever registers the processor has.

Numba's own vectorizer fails on short loops and on loops over many arrays, and our kernels are made of those.
Vectors take +, −, ·, / and the functions below. `load` and `store` count elements from the start of a contiguous array
of any shape, and check no bounds. They take an int16 array for bf16, which NumPy lacks.

Each function is a Numba intrinsic: it gets its arguments' types, and returns its signature and `emit`, which writes
its LLVM instructions.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from torch import Tensor

from solune.ops.cpu.compilation import FAST_MATH, inline_function
from solune.ops.dispatch import LANES

LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANES)
INT32_VECTOR = ir.VectorType(ir.IntType(32), LANES)
INT16_VECTOR = ir.VectorType(ir.IntType(16), LANES)
FLAGS = sorted(FAST_MATH)

BF16_SHIFT = 16  # bf16 is the upper half of fp32
BF16_HALF_STEP = 0x8000
BF16_NAN = 0x7FC0
MANTISSA_BITS = 23
SQRT_HALF_BITS = 0x3F3504F3  # of √½ in fp32


def pad_to_lanes(tensor: Tensor) -> Tensor:
    """Pad the last axis of `tensor` with zeros to a multiple of `LANES`."""
    padding = -tensor.shape[-1] % LANES
    return (F.pad(tensor, (0, padding)) if padding else tensor).contiguous()


class Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name="solune.Vector")


vector = Vector()


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: Any) -> None:
        super().__init__(manager, value_type, LLVM_VECTOR)


def _define_operator(operation: Callable[..., Any], instruction: str) -> None:
    @type_callable(operation)
    def infer_result_type(_: Any) -> Any:
        return lambda left, right: vector if left == right == vector else None

    @lower_builtin(operation, Vector, Vector)
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*values, flags=FLAGS)


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def emit_address(context: Any, builder: Any, value_type: Any, array: Any, offset: Any) -> Any:
    """Emit a pointer to the vector that starts at element `offset`."""
    data = builder.extract_value(array, context.data_model_manager[value_type].get_field_position("data"))
    return builder.bitcast(builder.gep(data, [offset]), LLVM_VECTOR.as_pointer())


def emit_load(context: Any, builder: Any, value_type: Any, array: Any, offset: Any) -> Any:
    """Emit a load of the vector at element `offset` of `array`, whose Numba type is `value_type`."""
    pointer = emit_address(context, builder, value_type, array, offset)
    if value_type.dtype == types.float32:
        return builder.load(pointer, align=4, typ=LLVM_VECTOR)
    halves = builder.load(builder.bitcast(pointer, INT16_VECTOR.as_pointer()), align=2, typ=INT16_VECTOR)
    words = builder.shl(builder.zext(halves, INT32_VECTOR), INT32_VECTOR([BF16_SHIFT] * LANES))
    return builder.bitcast(words, LLVM_VECTOR)


def emit_broadcast(builder: Any, number: Any) -> Any:
    """Emit a vector with `number` in every lane."""
    first = builder.insert_element(LLVM_VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, INT32_VECTOR(None))


def _shuffle(builder: Any, left: Any, right: Any, lanes: Any) -> Any:
    """Emit a vector of these lanes, which count through `left` and on through `right`."""
    return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


def _add_halves(builder: Any, value: Any) -> Any:
    count = value.type.count
    low = _shuffle(builder, value, value, range(count // 2))
    high = _shuffle(builder, value, value, range(count // 2, count))
    return builder.fadd(low, high)


def _to_bf16(builder: Any, numbers: Any) -> Any:
    """Emit rounding to the nearest bf16. The carry must not turn a NaN into a number."""
    rounded = builder.add(builder.bitcast(numbers, INT32_VECTOR), INT32_VECTOR([BF16_HALF_STEP] * LANES))
    halves = builder.trunc(builder.lshr(rounded, INT32_VECTOR([BF16_SHIFT] * LANES)), INT16_VECTOR)
    return builder.select(builder.fcmp_ordered("ord", numbers, numbers), halves, INT16_VECTOR([BF16_NAN] * LANES))


_intrinsic: Any = intrinsic  # Kernels call these without the first argument, which a type checker cannot know.


@_intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Return the vector at element `offset` of `array`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_load(context, builder, array, *values)

    return vector(array, types.intp), emit


@_intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Store the vector `value` at element `offset` of `array`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = emit_address(context, builder, array, *values[:2])
        numbers = values[2] if array.dtype == types.float32 else _to_bf16(builder, values[2])
        builder.store(numbers, builder.bitcast(pointer, numbers.type.as_pointer()), align=2)

    return types.void(array, types.intp, vector), emit


@_intrinsic
def splat(_: Any, number: Any) -> Any:
    """Return a vector with `number` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_broadcast(builder, values[0])

    return vector(types.float32), emit


@_intrinsic
def reduce_sum(_: Any, value: Any) -> Any:
    """Return the sum of the lanes of `value`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value_type = ir.FunctionType(ir.FloatType(), [ir.FloatType(), LLVM_VECTOR])
        reduce = cgutils.get_or_insert_function(builder.module, value_type, f"llvm.vector.reduce.fadd.v{LANES}f32")
        return builder.call(reduce, [ir.FloatType()(0), values[0]], fastmath=FLAGS)

    return types.float32(vector), emit


@_intrinsic
def reduce_four_sums(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Return the `reduce_sum` of each of `a`, `b`, `c` and `d`, at little more than the cost of one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def add_pairs(left: Any, right: Any) -> Any:  # in the order of AVX's horizontal add
            even = (0, 2, 8, 10, 4, 6, 12, 14)
            odd = [lane + 1 for lane in even]
            return builder.fadd(_shuffle(builder, left, right, even), _shuffle(builder, left, right, odd))

        halves = [_add_halves(builder, value) for value in values]
        sums = _add_halves(builder, add_pairs(add_pairs(*halves[:2]), add_pairs(*halves[2:])))
        lanes = [builder.extract_element(sums, ir.IntType(32)(lane)) for lane in range(4)]
        return context.make_tuple(builder, signature.return_type, lanes)

    return types.UniTuple(types.float32, 4)(vector, vector, vector, vector), emit


@_intrinsic
def maximum(_: Any, value: Any, floor: Any) -> Any:
    """Return the larger in each lane, and NaN where `value` is."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *values), values[1], values[0])

    return vector(vector, vector), emit


@_intrinsic
def minimum(_: Any, value: Any, ceiling: Any) -> Any:
    """Return the smaller in each lane, and NaN where `value` is."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values), values[1], values[0])

    return vector(vector, vector), emit


@_intrinsic
def absolute(_: Any, value: Any) -> Any:
    """Return the absolute value of each lane of `value`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        without_sign = builder.and_(builder.bitcast(values[0], INT32_VECTOR), INT32_VECTOR([2**31 - 1] * LANES))
        return builder.bitcast(without_sign, LLVM_VECTOR)

    return vector(vector), emit


@_intrinsic
def square_root(_: Any, value: Any) -> Any:
    """Return the square root of each lane of `value`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(LLVM_VECTOR, [LLVM_VECTOR])
        function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.sqrt.v{LANES}f32")
        return builder.call(function, values)

    return vector(vector), emit


@_intrinsic
def _split_exponent(_: Any, value: Any) -> Any:
    """Return (m, e) with `value` = m·2^e and √½ ≤ m < √2, for positive normal numbers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits, shift = builder.bitcast(values[0], INT32_VECTOR), INT32_VECTOR([MANTISSA_BITS] * LANES)
        exponent = builder.ashr(builder.sub(bits, INT32_VECTOR([SQRT_HALF_BITS] * LANES)), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), LLVM_VECTOR)
        return context.make_tuple(builder, signature.return_type, [mantissa, builder.sitofp(exponent, LLVM_VECTOR)])

    return types.UniTuple(vector, 2)(vector), emit


@inline_function
def logarithm(value: Any) -> Any:
    """Return the natural logarithm of each lane of `value`, which is positive. Infinity and NaN give NaN."""
    mantissa, exponent = _split_exponent(value)
    ratio = (mantissa - splat(1)) / (mantissa + splat(1))
    square = ratio * ratio
    series = splat(2) + square * (splat(2 / 3) + square * (splat(2 / 5) + square * splat(2 / 7)))
    return ratio * series + splat(math.log(2)) * exponent + splat(0) * value


@_intrinsic
def where_positive(_: Any, condition: Any, value: Any) -> Any:
    """Return ReLU's gradient: `value`, but 0 where `condition` is 0 or less."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zero = LLVM_VECTOR(None)
        return builder.select(builder.fcmp_ordered("<=", values[0], zero), zero, values[1])

    return vector(vector, vector), emit


@_intrinsic
def copy_four(_: Any, source: Any, offset: Any, target: Any, out_offset: Any) -> Any:
    """Copy four floats from element `offset` of `source` to element `out_offset` of `target`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        four = ir.VectorType(ir.FloatType(), 4)
        source_pointer = builder.bitcast(emit_address(context, builder, source, *values[:2]), four.as_pointer())
        target_pointer = builder.bitcast(emit_address(context, builder, target, *values[2:]), four.as_pointer())
        builder.store(builder.load(source_pointer, align=4, typ=four), target_pointer, align=4)

    return types.void(source, types.intp, target, types.intp), emit


@_intrinsic
def prefetch(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Prefetch `count` elements from `offset` on into the L2 cache. They need not lie within the array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(32)
        value_type = ir.FunctionType(ir.VoidType(), [LLVM_VECTOR.as_pointer(), word, word, word])
        prefetch_function = cgutils.get_or_insert_function(builder.module, value_type, "llvm.prefetch.p0")
        read_access, l2_locality, data = word(0), word(2), word(1)
        start, stop = values[1], builder.add(values[1], values[2])
        with cgutils.for_range_slice(builder, start, stop, start.type(LANES)) as (index, _):
            builder.call(
                prefetch_function,
                [emit_address(context, builder, array, values[0], index), read_access, l2_locality, data],
            )

    return types.void(array, types.intp, types.intp), emit
