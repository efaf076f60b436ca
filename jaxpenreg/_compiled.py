"""Compile a kernel for the host's CPU once for each shape, and call it with NumPy arrays."""

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax
import numpy as np

from jaxpenreg._threads import run_tasks

Output = TypeVar("Output")

_COMPILER_OPTIONS: dict[str, Any] = {
    "xla_backend_optimization_level": 1,  # The higher levels take longer to compile and run no faster.
    "xla_cpu_prefer_vector_width": 512,  # As wide as the CPU has them.
    "xla_cpu_copy_insertion_use_region_analysis": True,  # Halves the time of large fits before JAX 0.12.
}
_compiling = threading.Lock()


# Each takes up to 500 of the 65,530 memory maps that Linux allows a process.
@functools.lru_cache(64)
def _compile(function: Callable[..., Output], static: tuple[Hashable, ...], structure: Any, *leaves: Any) -> Any:
    """Compiled ahead of time, a function runs at once even while a caller's `jit` is tracing."""
    arguments = jax.tree.unflatten(structure, [jax.ShapeDtypeStruct(*leaf) for leaf in leaves])
    with jax.enable_x64(True), jax.disable_jit(False):
        return jax.jit(lambda *piece: function(*piece, *static)).lower(*arguments).compile(_COMPILER_OPTIONS)


def call_compiled(function: Callable[..., Output], pieces: list[tuple[Any, ...]], *static: Hashable) -> Output:
    """Join the outputs of `function(*piece, *static)` for pieces of one shape, run in float64 on all cores."""
    leaves, structure = jax.tree.flatten(pieces[0])
    with _compiling:
        executable = _compile(function, static, structure, *[(leaf.shape, leaf.dtype) for leaf in leaves])
    outputs: list[Any] = [None] * len(pieces)

    def call(index: int) -> None:
        with jax.enable_x64(True), jax.disable_jit(False):
            outputs[index] = jax.tree.map(np.asarray, executable(*pieces[index]))

    run_tasks(call, len(pieces))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *outputs) if len(pieces) > 1 else outputs[0]
