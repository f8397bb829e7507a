"""Machine operations that Numba lacks, and the way that every kernel is compiled.

A *line* is 512 bits: one cache line, holding one bit for each row of a block. LLVM turns an operation on
it into one AVX-512 instruction, two AVX2 ones or four NEON ones. Offsets into arrays count elements,
as if the array were flat, and nothing checks them.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LINE_WORDS = 8
BLOCK = 64 * LINE_WORDS
ZERO = cast(int, np.int64(0))  # Numba compiles a step once more for each literal that it may be passed

Function = TypeVar("Function", bound=Callable[..., Any])

_I1, _I8, _I32, _I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
_VECTOR = ir.VectorType(_I64, LINE_WORDS)


class _LineType(types.Type):  # type: ignore[misc]
    pass


_LINE = _LineType("line")
register_model(_LineType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def given(dtype: str, dimensions: int = 1) -> Any:
    """The type of an array that a kernel only reads. It takes mapped and writable arrays alike."""
    return types.Array(getattr(types, dtype), dimensions, "C", readonly=True)


def kernel(*arguments: Any) -> Callable[[Function], Function]:
    """Compiles a function on import, for these argument types alone, so that no query ever waits for the compiler."""
    return cast(Callable[[Function], Function], numba.njit([arguments], nogil=True, cache=True, error_model="numpy"))


def step(function: Function) -> Function:
    """A part of a kernel. It may not allocate, and in return it counts no references."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False, "forceinline": True}
    return cast(Function, numba.njit(function, error_model="numpy", **options))


def _operation(result: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes an intrinsic of `emit(builder, *operands)`, which is given arrays as pointers and integers as i64."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            operands = []
            for kind, value in zip(signature.args[0], cgutils.unpack_tuple(builder, packed[0]), strict=True):
                if isinstance(kind, types.Array):
                    value = context.make_array(kind)(context, builder, value).data
                elif isinstance(kind, types.Integer):
                    value = context.cast(builder, value, kind, types.int64)
                operands.append(value)
            made = emit(builder, *operands)
            if isinstance(made, tuple):
                return context.make_tuple(builder, result, made)
            return context.get_dummy_value() if result is types.void else made

        def typed(_context: Any, *operands: Any) -> Any:
            return result(types.StarArgTuple.from_types(operands)), generate

        return intrinsic(typed)

    return define


def _call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def _pointer(builder: Any, array: Any, offset: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(array, [offset]), kind.as_pointer())


@_operation(types.int64)
def popcount(builder: Any, word: Any) -> Any:
    return builder.ctpop(word)


@_operation(types.int64)
def lowest_bit(builder: Any, word: Any) -> Any:
    """The place of the lowest set bit, or 64."""
    return builder.cttz(word, _I1(0))


@_operation(types.int64)
def load_word(builder: Any, array: Any, offset: Any) -> Any:
    """Eight bytes at any alignment: the codes in a FAISS file start at an odd address."""
    return builder.load(_pointer(builder, array, offset, _I64), align=1)


@_operation(types.void)
def prefetch(builder: Any, array: Any, offset: Any) -> None:
    address = _pointer(builder, array, offset, _I8)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))


@_operation(types.void)
def copy_bytes(builder: Any, target: Any, target_offset: Any, source: Any, source_offset: Any, size: Any) -> None:
    cgutils.raw_memcpy(builder, builder.gep(target, [target_offset]), builder.gep(source, [source_offset]), size, 1)


@_operation(_LINE)
def load_line(builder: Any, array: Any, offset: Any) -> Any:
    return builder.load(_pointer(builder, array, offset, _VECTOR), align=8)


@_operation(types.void)
def store_line(builder: Any, array: Any, offset: Any, line: Any) -> None:
    builder.store(line, _pointer(builder, array, offset, _VECTOR), align=8)


@_operation(_LINE)
def fill_line(builder: Any, word: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), word, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, LINE_WORDS)(None))


@_operation(_LINE)
def and_not(builder: Any, line: Any, cleared: Any) -> Any:
    return builder.and_(line, builder.xor(cleared, _VECTOR([-1] * LINE_WORDS)))


@_operation(types.UniTuple(_LINE, 2))
def add_lines(builder: Any, first: Any, second: Any, third: Any) -> Any:
    """512 full adders side by side: the carries, and the sums."""
    odd = builder.xor(second, third)
    return builder.or_(builder.and_(second, third), builder.and_(first, odd)), builder.xor(first, odd)


@_operation(types.int64)
def count_line(builder: Any, line: Any) -> Any:
    counts = _call(builder, f"llvm.ctpop.v{LINE_WORDS}i64", _VECTOR, line)
    return _call(builder, f"llvm.vector.reduce.add.v{LINE_WORDS}i64", _I64, counts)


@_operation(types.int64)
def used_words(builder: Any, line: Any) -> Any:
    """Bit i is set if word i of the line is not zero."""
    used = builder.icmp_unsigned("!=", line, _VECTOR(None))
    return builder.zext(builder.bitcast(used, ir.IntType(LINE_WORDS)), _I64)
