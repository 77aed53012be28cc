"""The micro-kernel of a matrix product, with as many accumulators as the processor has registers for."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from solune.ops.cpu.simd import FLAGS, LLVM_VECTOR, emit_address, emit_broadcast

BLOCK_ROWS = 6  # of the left matrix at a time
AVX512_BLOCK_WIDTH = 4  # vectors in a row: 24 sums fit the 32 registers of AVX-512, whereas those of AVX2 hold 6

LEFT, RIGHT, TARGET = 0, 2, 4  # among `multiply_block`'s arguments, each followed by its layout


def _get_block_width(_: Any) -> Any:
    """Return how many vectors `multiply_block` takes in a row on this processor."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant(types.intp, _select_block_width(context))

    return types.intp(), emit


def _select_block_width(context: Any) -> int:
    _triple, _processor, features = context.codegen().magic_tuple()
    return AVX512_BLOCK_WIDTH if "+avx512f" in features else 1


def _multiply_block(
    _: Any,
    left: Any,
    left_layout: Any,
    right: Any,
    right_layout: Any,
    target: Any,
    target_layout: Any,
    terms: Any,
    width: Any,
    add: Any,
) -> Any:
    """For i < BLOCK_ROWS and j < `width`, compute the sum over k < `terms` of left[i, k] · right[k, j].

    The sums replace the vectors target[i, j], or are added to them if `add`. Each layout is a start and two strides.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        *_, term_count, vector_count, should_accumulate = values

        def emit_element_address(argument: int, *indices: Any) -> Any:
            offset, *strides = cgutils.unpack_tuple(builder, values[argument + 1])
            for index, stride in zip(indices, strides, strict=True):
                offset = builder.add(
                    offset, builder.mul(stride, stride.type(index) if isinstance(index, int) else index)
                )
            return emit_address(context, builder, signature.args[argument], values[argument], offset)

        def emit_load(pointer: Any, llvm_type: Any = LLVM_VECTOR) -> Any:
            return builder.load(builder.bitcast(pointer, llvm_type.as_pointer()), align=4, typ=llvm_type)

        # One loop for each width, so that its sums can stay in registers.
        done = builder.append_basic_block()
        switch = builder.switch(vector_count, done)
        for count in range(1, _select_block_width(context) + 1):
            block = builder.append_basic_block()
            switch.add_case(count, block)
            builder.position_at_end(block)
            sums = {
                (i, j): cgutils.alloca_once_value(builder, LLVM_VECTOR(None))
                for i in range(BLOCK_ROWS)
                for j in range(count)
            }
            with builder.if_then(should_accumulate):
                for (i, j), total in sums.items():
                    builder.store(emit_load(emit_element_address(TARGET, i, j)), total)
            with cgutils.for_range(builder, term_count) as loop:
                right_vectors = [emit_load(emit_element_address(RIGHT, loop.index, j)) for j in range(count)]
                for i in range(BLOCK_ROWS):
                    left_value = emit_broadcast(
                        builder, emit_load(emit_element_address(LEFT, i, loop.index), LLVM_VECTOR.element)
                    )
                    for j, right_vector in enumerate(right_vectors):
                        product = builder.fmul(left_value, right_vector, flags=FLAGS)
                        builder.store(builder.fadd(builder.load(sums[i, j]), product, flags=FLAGS), sums[i, j])
            for (i, j), total in sums.items():
                builder.store(builder.load(total), emit_element_address(TARGET, i, j), align=4)
            builder.branch(done)
        builder.position_at_end(done)

    layout = types.UniTuple(types.intp, 3)
    return types.void(left, layout, right, layout, target, layout, types.intp, types.intp, types.boolean), emit


get_block_width: Any = intrinsic(_get_block_width)
multiply_block: Any = intrinsic(_multiply_block)
