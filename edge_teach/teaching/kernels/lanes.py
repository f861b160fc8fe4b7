"""Sixteen float32 values as one Numba value, with arithmetic on all of them at once.

LLVM's own vectoriser gives up on the short loops that teaching runs, and on exp. A vector type that
is spelled out becomes one AVX-512 register, two AVX2 or four NEON ones. Scalars broadcast.
Offsets count elements from an array's first, and are not checked.
"""

from __future__ import annotations

import math
import operator
from typing import Any, Callable

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 16
_I32 = ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(_I32, WIDTH)


def floats(*shape: int) -> np.ndarray:
    """Zeros that begin on a cache line, so that loads at multiples of 16 do not straddle two."""
    count = math.prod(shape)
    spare = np.zeros(count + WIDTH, np.float32)
    return spare[-spare.ctypes.data // 4 % WIDTH :][:count].reshape(shape)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


LANES = _Lanes()
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(_INTS, order))


def _broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, WIDTH), ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, scalar, _I32(0)), [0] * WIDTH)


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _operation(result: Any, build: Callable[..., Any]) -> Any:
    """An intrinsic from ``build(builder, *vectors)``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = [
            arg if kind == LANES else _broadcast(builder, context.cast(builder, arg, kind, types.float32))
            for kind, arg in zip(signature.args[0], cgutils.unpack_tuple(builder, args[0]))
        ]
        return build(builder, *vectors)

    return intrinsic(lambda _, *args: (result(types.StarArgTuple.from_types(args)), generate))


def _max(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _across(combine: Callable[..., Any]) -> Any:
    def build(builder: Any, vector: Any) -> Any:
        for half in (8, 4, 2, 1):
            vector = combine(builder, vector, _shuffle(builder, vector, [i ^ half for i in range(WIDTH)]))
        return builder.extract_element(vector, _I32(0))

    return _operation(types.float32, build)


def _at_least(builder: Any, a: Any, b: Any) -> Any:
    return builder.zext(builder.bitcast(builder.fcmp_ordered(">=", a, b), ir.IntType(WIDTH)), ir.IntType(64))


def _two_to(builder: Any, whole: Any) -> Any:
    biased = builder.add(builder.fptosi(whole, _INTS), ir.Constant(_INTS, [127] * WIDTH))
    return builder.bitcast(builder.shl(biased, ir.Constant(_INTS, [23] * WIDTH)), _FLOATS)


splat = _operation(LANES, lambda _, a: a)
maximum = _operation(LANES, _max)
minimum = _operation(LANES, lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
if_less = _operation(LANES, lambda b, x, y, then, other: b.select(b.fcmp_ordered("<", x, y), then, other))
if_equal = _operation(LANES, lambda b, x, y, then, other: b.select(b.fcmp_ordered("==", x, y), then, other))
nearest = _operation(LANES, lambda b, a: _call(b, "llvm.rint.v16f32", _FLOATS, a))
two_to = _operation(LANES, _two_to)  # of whole numbers from -126 to 127
at_least = _operation(types.int64, _at_least)  # bit i is set where a[i] >= b[i]
total = _across(lambda b, x, y: b.fadd(x, y))
largest = _across(_max)


def _register(python: Any, instruction: str) -> None:
    apply = _operation(LANES, lambda b, x, y: getattr(b, instruction)(x, y, flags=["contract"]))

    @overload(python, jit_options={"forceinline": True})
    def _(a, b):  # type: ignore[no-untyped-def]
        return (lambda a, b: apply(a, b)) if LANES in (a, b) else None


for _python, _instruction in ("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv"):
    _register(getattr(operator, _python), _instruction)


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


def _vector_at(builder: Any, address: Any, element: Any) -> Any:
    return builder.bitcast(address, ir.VectorType(element, WIDTH).as_pointer())


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """From a float32 or int8 array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, *args)
        vector = builder.load(_vector_at(builder, address, context.get_data_type(array.dtype)), align=1)
        return builder.sitofp(vector, _FLOATS) if array.dtype == types.int8 else vector

    return (LANES(array, types.intp), generate) if array.dtype in (types.float32, types.int8) else None


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, *args[:2])
        builder.store(args[2], _vector_at(builder, address, ir.FloatType()), align=4)

    return (types.void(array, types.intp, LANES), generate) if array.dtype == types.float32 else None


@intrinsic
def hamming(_: Any, codes: Any, offset: Any, query: Any) -> Any:
    """The distances from query (words,) to 16 codes, which lie at the offset as (words, 16) uint32."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = _vector_at(builder, _address(context, builder, codes, *args[:2]), _I32)
        words = context.make_array(query)(context, builder, args[2])
        count = cgutils.alloca_once_value(builder, ir.Constant(_INTS, None))
        with cgutils.for_range(builder, words.nitems) as loop:
            word = _broadcast(builder, builder.load(builder.gep(words.data, [loop.index])))
            differing = builder.xor(builder.load(builder.gep(first, [loop.index]), align=4), word)
            ones = _call(builder, "llvm.ctpop.v16i32", _INTS, differing)
            builder.store(builder.add(builder.load(count), ones), count)
        return builder.sitofp(builder.load(count), _FLOATS)

    return LANES(codes, types.intp, query), generate


@intrinsic
def lane(_: Any, vector: Any, i: Any) -> Any:
    return types.float32(LANES, types.intp), lambda _, builder, __, args: builder.extract_element(*args)


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(args[0], cgutils.false_bit)


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Ask for a cache line that will be read soon."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *args), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0i8", ir.VoidType(), address, _I32(0), _I32(2), _I32(1))

    return types.void(array, types.intp), generate
