"""What kernels are written with: bare pointers, scratch on the stack, and cached compilation.

Numba compiles for the machine that it runs on. It keeps the result beside the source or, if the
install is read-only, in the user's cache folder.
"""

import hashlib
import inspect
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import numba
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tonearm.caches import checked_numba_cache

Function = TypeVar("Function", bound=Callable[..., Any])

Floats = Annotated[Any, types.CPointer(types.float32), torch.float32]
Ints = Annotated[Any, types.CPointer(types.int32), torch.int32]
Longs = Annotated[Any, types.CPointer(types.int64), torch.int64]
Shorts = Annotated[Any, types.CPointer(types.int16), torch.int16]
Bytes = Annotated[Any, types.CPointer(types.int8), None]
Real = Any  # a float32, which a plain float constant would widen

# Sums may be reordered, so that they vectorise, but NaN and infinity keep their meaning.
OPTIONS: dict[str, Any] = dict(
    error_model="numpy", fastmath={"contract", "reassoc", "nsz"}, _nrt=False
)
# Numba notices a change in a function's own file only, and kernels share their helpers.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_EDITION = hashlib.sha256(_SOURCES).hexdigest()[:12]


def of_this_edition(function: Function) -> Function:
    function.__qualname__ += f"_{_EDITION}"
    return function


class Kernel(NamedTuple):
    address: int
    dtypes: list[torch.dtype | None]  # What each argument's tensor must hold, if that is fixed.
    code: object  # which the address lasts as long as


def kernel(function: Callable[..., None]) -> Kernel:
    """Compile a function of a task's number, and then of annotated pointers and integers."""
    hints = (parameter.annotation for parameter in inspect.signature(function).parameters.values())
    kinds = [(types.int64, None) if hint is int else hint.__metadata__ for hint in hints]
    signature = types.void(*(kind for kind, _ in kinds))
    with checked_numba_cache():
        code = numba.cfunc(signature, cache=True, **OPTIONS)(of_this_edition(function))
    assert code.address
    return Kernel(code.address, [dtype for _, dtype in kinds[1:]], code)


def helper(function: Function) -> Function:
    options: Any = dict(OPTIONS, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)
    compiled: Function = numba.njit(**options)(function)
    return compiled


def primitive(function: Callable[..., Any]) -> Any:
    """From a function of the arguments' types to the result's, and to an emitter of LLVM code."""

    def typed(context: Any, *packed: Any) -> Any:
        _explain_the_wait()  # Only what is not in the cache gets this far.
        result, emit = function(*packed)

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments = cgutils.unpack_tuple(builder, values[0])
            value = emit(builder, context.get_value_type(result), *arguments)
            return context.get_dummy_value() if value is None else value

        return result(types.StarArgTuple.from_types(packed)), lower

    typed.__name__ = function.__name__
    return intrinsic(prefer_literal=False)(typed)


@cache
def _explain_the_wait() -> None:
    logging.getLogger(__name__).info("Compiling kernels for this processor, which is done once.")


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """One of LLVM's own functions."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@primitive
def at(pointer: Any, offset: Any) -> Any:
    return pointer, lambda builder, _, base, count: builder.gep(base, [count])


@primitive
def address(pointer: Any) -> Any:
    """0 for a tensor that was left out."""
    return types.int64, lambda builder, result, value: builder.ptrtoint(value, result)


@primitive
def pointer(address: Any, kind: Any) -> Any:
    result = types.CPointer(kind.instance_type)
    return result, lambda builder, result, value, _: builder.inttoptr(value, result)


def scratch(kind: Any, count: int) -> Any:
    """A function that gives its caller this many values on the stack."""

    def emit(builder: Any, result: Any) -> Any:
        memory = cgutils.alloca_once(builder, result.pointee, size=count)
        memory.align = 64
        return memory

    return primitive(lambda: (types.CPointer(kind), emit))


@primitive
def to_bits(value: Any) -> Any:
    return types.int32, lambda builder, result, x: builder.bitcast(x, result)


@primitive
def from_bits(value: Any) -> Any:
    """The float32 in an integer's low 32 bits. A kernel's float arguments arrive as these."""

    def emit(builder: Any, result: Any, bits: Any) -> Any:
        return builder.bitcast(builder.trunc(bits, ir.IntType(32)), result)

    return types.float32, emit


@primitive
def nearest(value: Any) -> Any:
    return value, lambda builder, result, x: call(builder, "llvm.rint.f32", result, x)


@primitive
def multiply_add(a: Any, b: Any, c: Any) -> Any:
    """In this order, which the compiler may not change."""
    return a, lambda builder, result, *terms: call(builder, "llvm.fmuladd.f32", result, *terms)
