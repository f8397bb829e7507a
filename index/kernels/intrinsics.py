"""Machine operations that Numba lacks, and the way that every kernel is compiled.

A *line* is 512 bits: one cache line, holding one bit for each row of a block. LLVM turns an operation on
it into one AVX-512 instruction, two AVX2 ones or four NEON ones. Offsets into arrays count elements,
as if the array were flat, and nothing checks them.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import xxhash
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LINE_WORDS = 8
BLOCK = 64 * LINE_WORDS
ZERO = cast(int, np.int64(0))  # Numba compiles a step once more for each literal that it may be passed

# These two exist only inside kernels.
Pointer = Any
Line = Any
Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they need not count references, which takes atomic instructions.
_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}
_SOURCES = xxhash.xxh32_hexdigest(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
)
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

    def compile_(function: Function) -> Function:
        # Numba's cache watches only the kernel's own file, and would miss a change to a step in another.
        function.__qualname__ += f"_{_SOURCES}"
        return cast(Function, numba.njit([arguments], nogil=True, cache=True, **_OPTIONS)(function))

    return compile_


def step(function: Function) -> Function:
    """A part of a kernel."""
    return cast(Function, numba.njit(function, no_cpython_wrapper=True, forceinline=True, **_OPTIONS))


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
            kind = result if isinstance(result, types.Type) else result(*operands)
            return kind(types.StarArgTuple.from_types(operands)), generate

        return intrinsic(typed)

    return define


def _call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def _pointer(builder: Any, array: Any, offset: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(array, [offset]), kind.as_pointer())


def _repeat(builder: Any, kind: Any, value: Any) -> Any:
    first = builder.insert_element(kind(None), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, kind.count)(None))


@_operation(lambda array, _: types.CPointer(array.dtype))
def flat(builder: Any, array: Any, offset: Any) -> Any:
    """A pointer, whose index costs no test for a negative number. It does not keep its array alive."""
    return builder.gep(array, [offset])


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
def or_byte(builder: Any, array: Any, place: Any, bits: Any) -> None:
    """Sets bits in one of an array's bytes, whatever its elements are."""
    address = builder.gep(builder.bitcast(array, _I8.as_pointer()), [place])
    builder.store(builder.or_(builder.load(address), builder.trunc(bits, _I8)), address)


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
    return _repeat(builder, _VECTOR, word)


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


@_operation(types.int64)
def bytes_at_most(builder: Any, array: Any, offset: Any, most: Any) -> Any:
    """Bit i is set if byte i, of the 64 from this offset, is at most `most`, which is not negative."""
    kind = ir.VectorType(_I8, 64)
    most = builder.select(builder.icmp_unsigned("<", most, _I64(255)), most, _I64(255))
    loaded = builder.load(_pointer(builder, array, offset, kind), align=1)
    return builder.bitcast(builder.icmp_unsigned("<=", loaded, _repeat(builder, kind, builder.trunc(most, _I8))), _I64)
