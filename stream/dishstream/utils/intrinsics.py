"""Two machine operations for kernels that Numba lacks. Each has a plain Python equivalent."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dishstream.utils.jit import is_compilation_enabled

BLOCK_BYTES = 32


def prefetch(array: NDArray[Any], flat_index: Any) -> None:
    """Start loading an element of a contiguous `array`, so that its cache miss overlaps with other work.

    An index out of range is harmless.
    """


def copy_block(target: NDArray[np.uint8], offset: Any, source: NDArray[np.uint8], source_offset: Any) -> None:
    """Copy BLOCK_BYTES bytes between contiguous arrays, which the caller must pad accordingly."""
    target[offset : offset + BLOCK_BYTES] = source.reshape(-1)[source_offset : source_offset + BLOCK_BYTES]


def _register_with_numba() -> None:
    import numba.extending
    from numba import types
    from numba.core import cgutils

    extending: Any = numba.extending
    utilities: Any = cgutils
    ir = utilities.ir

    def get_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
        data = context.make_array(array_type)(context, builder, array).data
        return builder.bitcast(builder.gep(data, [index]), utilities.voidptr_t)

    def lower_prefetch(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> None:
        # The flags select a read, into every level of the data cache.
        flags = map(utilities.int32_t, (0, 3, 1))
        arguments = [get_address(context, builder, signature.args[0], *values), *flags]
        function_type = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        function = utilities.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, arguments)

    def lower_copy_block(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> None:
        target = get_address(context, builder, signature.args[0], *values[:2])
        source = get_address(context, builder, signature.args[2], *values[2:])
        utilities.raw_memcpy(builder, target, source, utilities.intp_t(BLOCK_BYTES), 1)

    element = types.Array, types.Integer
    extending.type_callable(prefetch)(lambda _: lambda array, flat_index: types.none)
    extending.lower_builtin(prefetch, *element)(lower_prefetch)
    extending.type_callable(copy_block)(lambda _: lambda target, offset, source, source_offset: types.none)
    extending.lower_builtin(copy_block, *element, *element)(lower_copy_block)


if is_compilation_enabled():
    _register_with_numba()
