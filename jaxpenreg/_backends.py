"""The two ways to run a fit. The code above them is written once, against `Backend`.

`Host` serves concrete input on a CPU. It does the passes over the rows in NumPy, whose symmetric product is twice as
fast as XLA's and needs no compiling, and calls the compiled solver from several threads. `Device` serves accelerators
and transforms, with everything in one traced program.
"""

import contextlib
import threading
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array, bucket
from jaxpenreg._penalties import ElasticNet
from jaxpenreg._solver.batch import solve_lanes
from jaxpenreg._solver.lane import Limits, Solution
from jaxpenreg._solver.problem import Quadratic
from jaxpenreg._threads import CORES, run_tasks, serial_blas

Output = TypeVar("Output")

# Work of fewer multiplications than this costs less than the Python around it, so it is done in batches.
_SMALL_WORK = 2_000_000
# Problems up to this width share a call to the solver.
_SMALL_WIDTH = 128


class Backend(Protocol):
    def map(self, function: Callable[..., Output], *stacked: Any, cost: int) -> Output:
        """`function(*stacked)`, in pieces along the first axis. One item takes about `cost` multiplications."""

    def map_problems(self, function: Callable[[Array], Output], stacked: Array, shape: tuple[int, int]) -> Output:
        """The same, for a function that solves one problem of `shape` (A, p) for each item."""

    def solve(self, problems: Quadratic, penalties: ElasticNet, lambdas: Array, limits: Limits) -> Solution:
        """Solve (S,) problems with (S, A) penalties at (A, L) falling lambdas."""


class Device:
    def __init__(self, width: int | None) -> None:
        self._width = width

    def map(self, function: Callable[..., Output], *stacked: Any, cost: int) -> Output:
        outputs = lax.map(lambda item: function(*item), jax.tree.map(lambda array: array[:, None], stacked))
        return jax.tree.map(lambda array: array[:, 0], outputs)

    def map_problems(self, function: Callable[[Array], Output], stacked: Array, shape: tuple[int, int]) -> Output:
        return function(stacked)

    def solve(self, problems: Quadratic, penalties: ElasticNet, lambdas: Array, limits: Limits) -> Solution:
        count, n_columns = problems.linear.shape
        # A CPU is fastest with one Gram in its cache. An accelerator takes as many lanes as fit in about 2 GB.
        width = self._width or (1 if jax.default_backend() == "cpu" else max(2**26 // n_columns**2, 1))
        return solve_lanes(problems, penalties, lambdas, jnp.full(count, lambdas.shape[1], jnp.uint32), limits, width)


class Host(contextlib.ExitStack):
    """A context: from its first use of threads to its end, BLAS is held at one thread."""

    def __init__(self, width: int | None) -> None:
        super().__init__()
        self._width = width or 1

    def map(self, function: Callable[..., Output], *stacked: Any, cost: int) -> Output:
        return self._in_pieces(function, stacked, max(_SMALL_WORK // cost, 1))

    def map_problems(self, function: Callable[[Array], Output], stacked: Array, shape: tuple[int, int]) -> Output:
        return self._in_pieces(function, (stacked,), len(stacked) if shape[1] <= _SMALL_WIDTH else self._slots(*shape))

    def solve(self, problems: Quadratic, penalties: ElasticNet, lambdas: Array, limits: Limits) -> Solution:
        count, n_ratios, n_columns = penalties.l1.shape
        n_lambdas, slots = lambdas.shape[1], self._slots(n_ratios, n_columns)
        # Every size is padded, so that one compiled solver serves many fold counts, grids and widths.
        size, calls = bucket(n_columns, 16), -(-count // slots)
        gram = _padded(problems.gram, (calls * slots, size, size))
        vectors = np.zeros((calls * slots, 1 + len(penalties) * n_ratios, size))
        vectors[:count, :, :n_columns] = np.concatenate([problems.linear[:, None], *penalties], axis=1)
        # One array for the small arguments and one for the small results: each array costs time to hand over.
        settings = np.zeros((calls, 4 + n_ratios * bucket(n_lambdas, 128)))
        settings[:, :3], settings[:, 3] = (*limits, n_lambdas), np.arange(count, 0, -slots)
        settings[:, 4:].reshape(calls, n_ratios, -1)[..., :n_lambdas] = lambdas
        results: list[Any] = [None] * calls

        def call(index: int) -> None:
            piece = slice(index * slots, (index + 1) * slots)
            arguments = gram[piece], vectors[piece], settings[index]
            with jax.enable_x64(True):
                results[index] = [np.asarray(array) for array in _compiled(arguments, self._width)(*arguments)]

        run_tasks(call, calls)
        coef, report = (np.concatenate(arrays) if calls > 1 else arrays[0] for arrays in zip(*results, strict=True))
        return Solution(coef[:count, :, :n_lambdas, :n_columns], report[:count, :, :n_lambdas])

    def _slots(self, n_ratios: int, n_columns: int) -> int:
        """Problems per call. Small ones share calls so that 10 folds and the full fit make one call per core."""
        return max(-(-11 // CORES) if n_columns <= _SMALL_WIDTH else 1, min(self._width // n_ratios, 32))

    def _in_pieces(self, function: Callable[..., Output], stacked: tuple[Any, ...], step: int) -> Output:
        leaves, structure = jax.tree.flatten(stacked)
        count = len(leaves[0])
        if count <= step:
            return function(*stacked)
        lock = threading.Lock()
        outputs: list[Any] = []

        def task(index: int) -> None:
            piece = slice(index * step, (index + 1) * step)
            with np.errstate(all="ignore"):
                result = function(*structure.unflatten([leaf[piece] for leaf in leaves]))
            with lock:
                if not outputs:
                    outputs.append(jax.tree.map(lambda leaf: np.empty((count, *leaf.shape[1:]), leaf.dtype), result))
            for output, leaf in zip(jax.tree.leaves(outputs), jax.tree.leaves(result), strict=True):
                output[piece] = leaf

        self.enter_context(serial_blas())
        run_tasks(task, -(-count // step))
        return outputs[0]


def _solve_packed(gram: Array, vectors: Array, settings: Array, width: int) -> Solution:
    slots, _, size = vectors.shape
    penalties = ElasticNet(*vectors[:, 1:].reshape(slots, len(ElasticNet._fields), -1, size).swapaxes(0, 1))
    tol, max_iter, n_lambdas, n_problems = settings[:4]
    counts = jnp.where(jnp.arange(slots) < n_problems, n_lambdas, 0).astype(jnp.uint32)
    lambdas = settings[4:].reshape(penalties.l1.shape[1], -1)
    limits = Limits(tol, max_iter.astype(jnp.int32))
    return solve_lanes(Quadratic(gram, vectors[:, 0]), penalties, lambdas, counts, limits, width)


_compiling = threading.Lock()
_executables: dict[Any, Callable[..., Solution]] = {}


def _compiled(arguments: tuple[Array, ...], width: int) -> Callable[..., Solution]:
    """The solver, compiled ahead of time: it then runs at once even while a caller's `jit` is tracing."""
    key = (arguments[1].shape, arguments[2].shape, width)
    with _compiling:
        if key not in _executables:
            lowered = jax.jit(_solve_packed, static_argnums=3).lower(*arguments, width)
            # The higher levels take longer to compile and run no faster.
            _executables[key] = lowered.compile({"xla_backend_optimization_level": 1})
        return _executables[key]


def _padded(array: Array, shape: tuple[int, int, int]) -> Array:
    """A copy filled up with zeros, at a multiple of 64 bytes so that JAX can use it without copying it again."""
    size = shape[0] * shape[1] * shape[2]
    space = np.zeros(size + 8)
    start = -space.__array_interface__["data"][0] % 64 // 8
    padded = space[start : start + size].reshape(shape)
    padded[: array.shape[0], : array.shape[1], : array.shape[2]] = array
    return padded
