"""The two ways to run a fit. The code above them is written once, against `Backend`.

`Host` serves concrete input on a CPU. It does the passes over the rows in NumPy, whose symmetric product is twice as
fast as XLA's and needs no compiling, and calls the compiled solver from several threads. `Device` serves accelerators
and transforms, with everything in one traced program.
"""

import contextlib
import functools
import operator
import threading
from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import sequential_vmap

from jaxpenreg._arrays import Array, aligned_zeros, bucket
from jaxpenreg._compiled import call_compiled
from jaxpenreg._memory import MEMORY
from jaxpenreg._penalties import ElasticNet
from jaxpenreg._solver.batch import in_batches, solve_lanes
from jaxpenreg._solver.lane import Limits, Solution, WarmStart, solve_lane
from jaxpenreg._solver.problem import Quadratic
from jaxpenreg._solver.rows import Index, get, put
from jaxpenreg._solver.wide import solve_lane_wide
from jaxpenreg._threads import CORES, run_tasks, serial_blas

Output = TypeVar("Output")

# Work of fewer multiplications than this costs less than the Python around it, so it is done in batches.
_SMALL_WORK = 2_000_000
# Problems up to this width share a call to the solver.
_SMALL_WIDTH = 128
# A lane under `vmap` holds about this many (p, p) matrices, and this many (p,) vectors for each lambda in flight.
_MATRICES, _VECTORS = 8, 24


class Backend(Protocol):
    room: int  # On the wide schedule, the numbers that the lanes in flight may hold. Otherwise 0.

    def map(self, function: Callable[..., Output], *stacked: Any, cost: int) -> Output:
        """`function(*stacked)`, in pieces along the first axis. One item takes about `cost` multiplications."""

    def map_problems(self, function: Callable[[Array], Output], stacked: Array, shape: tuple[int, int]) -> Output:
        """The same, for a function that solves one problem of `shape` (A, p) for each item."""

    def solve(self, problems: Quadratic, penalties: ElasticNet, lambdas: Array, limits: Limits) -> Solution:
        """Solve (S,) problems with (S, A) penalties at (A, L) falling lambdas."""

    def map_lanes(self, kernel: Callable[[Any, Any], Output], lanes: Any, setting: Hashable, n_columns: int) -> Output:
        """Compile `kernel(lane, setting)` and run it on stacked lanes. A lane of zeros must be harmless."""

    def each(self, function: Callable[[Array], Any], lanes: range, size: int) -> Any:
        """Run lanes that hold about `size` numbers each. The host lists their outputs, and a device stacks them."""

    def call(self, kernel: Callable[[Any, Any], Output], lane: Any, setting: Hashable) -> Output:
        """Compile `kernel(lane, setting)` and run it."""

    def advance(self, lanes: float) -> None:
        """Note that this many more lanes are done."""

    def capacity(self, size: int, *, fine: bool = False) -> int:
        """The size to pad `size` to."""

    def padded(self, array: Array, shape: tuple[int, ...]) -> Array:
        """`array` filled up with zeros to a shape made of capacities."""


class Device:
    """Lanes go in batches of `width`. With `room`, they go as many as fit in it, with all their lambdas at once."""

    def __init__(self, width: int | None, room: int = 0) -> None:
        self._width, self.room = width, room

    def map(self, function: Callable[..., Output], *stacked: Any, cost: int) -> Output:
        items = jax.tree.map(lambda array: array[:, None], stacked)
        if self.room:
            outputs = in_batches(function, self.room // cost, *items)
        else:
            outputs = lax.map(lambda item: function(*item), items)
        return jax.tree.map(lambda array: array[:, 0], outputs)

    def map_problems(self, function: Callable[[Array], Output], stacked: Array, shape: tuple[int, int]) -> Output:
        return function(stacked)

    def solve(
        self, problems: Quadratic, penalties: ElasticNet, lambdas: Array, limits: Limits, warm: WarmStart | None = None
    ) -> Solution:
        count, n_columns = problems.linear.shape
        counts = jnp.full(count, lambdas.shape[1], jnp.uint32)
        width = self._batch_width(n_columns * (_MATRICES * n_columns + _VECTORS * lambdas.shape[1]))
        solve = functools.partial(solve_lanes, width=width, walk=solve_lane_wide if self.room else solve_lane)
        arguments, warm = lax.stop_gradient(((problems, penalties, lambdas, counts, limits), warm))
        return self._in_turn(lambda arguments, warm: solve(*arguments, warm=warm))(arguments, warm)

    def map_lanes(self, kernel: Callable[[Any, Any], Output], lanes: Any, setting: Hashable, n_columns: int) -> Output:
        width = self._batch_width(_MATRICES * n_columns**2)
        return self._in_turn(lambda lanes: _run_lanes(lanes, kernel, setting, width))(lanes)

    def each(self, function: Callable[[Array], Any], lanes: range, size: int) -> Any:
        return in_batches(function, self._batch_width(size), jnp.array(lanes))

    def call(self, kernel: Callable[[Any, Any], Output], lane: Any, setting: Hashable) -> Output:
        return self._in_turn(lambda lane: kernel(lane, setting))(lax.stop_gradient(lane))

    def advance(self, lanes: float) -> None:
        pass

    def capacity(self, size: int, *, fine: bool = False) -> int:
        return size

    def padded(self, array: Array, shape: tuple[int, ...]) -> Array:
        return array

    def _batch_width(self, size: int) -> int:
        """For lanes of `size` numbers. A CPU is fastest with one lane in its cache."""
        return self._width or max(self.room // size, 1)

    def _in_turn(self, kernel: Callable[..., Output]) -> Callable[..., Output]:
        """On a CPU, a caller's `vmap` becomes a loop around `kernel`. Batched, each step would copy all its state."""
        return kernel if self.room or self._width else sequential_vmap(kernel)


class Host(contextlib.ExitStack):
    """A context: from its first use of threads to its end, BLAS is held at one thread."""

    room = 0

    def __init__(self, width: int | None, on_advance: Callable[[float], None] = lambda lanes: None) -> None:
        super().__init__()
        self._width, self._on_advance = width or 1, on_advance

    def map(self, function: Callable[..., Output], *stacked: Any, cost: int) -> Output:
        return self._in_pieces(function, stacked, max(_SMALL_WORK // cost, 1))

    def map_problems(self, function: Callable[[Array], Output], stacked: Array, shape: tuple[int, int]) -> Output:
        def counted(piece: Array) -> Output:
            output = function(piece)
            self.advance(len(piece) * shape[0])
            return output

        return self._in_pieces(counted, (stacked,), len(stacked) if shape[1] <= _SMALL_WIDTH else self._slots(*shape))

    def solve(self, problems: Quadratic, penalties: ElasticNet, lambdas: Array, limits: Limits) -> Solution:
        count, n_ratios, n_columns = penalties.l1.shape
        n_lambdas, slots = lambdas.shape[1], self._slots(n_ratios, n_columns)
        # Every size is padded, so that one compiled solver serves many fold counts, grids and widths.
        size, calls = bucket(n_columns, 16 if n_columns <= 16 else 32), -(-count // slots)
        gram = self.padded(problems.gram, (calls * slots, size, size))
        vectors = np.zeros((calls * slots, 1 + len(penalties) * n_ratios, size))
        np.concatenate([problems.linear[:, None], *penalties], axis=1, out=vectors[:count, :, :n_columns])
        pieces = []
        for start in range(0, count, slots):
            # One array for the small arguments and one for the small results: each array costs time to hand over.
            settings = np.zeros((n_ratios, 4 + bucket(n_lambdas, 128)))
            settings[0, :4], settings[:, 4 : 4 + n_lambdas] = (*limits, n_lambdas, count - start), lambdas
            pieces.append((gram[start : start + slots], vectors[start : start + slots], settings))
        coef, report = call_compiled(_solve_packed, pieces, self._width)
        return Solution(coef[:count, :, :n_lambdas, :n_columns], report[:count, :, :n_lambdas])

    def map_lanes(self, kernel: Callable[[Any, Any], Output], lanes: Any, setting: Hashable, n_columns: int) -> Output:
        leaves, structure = jax.tree.flatten(lanes)
        count, slots = len(leaves[0]), self._slots(1, n_columns)
        if count % slots:
            leaves = [self.padded(leaf, (count + -count % slots, *leaf.shape[1:])) for leaf in leaves]
        pieces = [
            (jax.tree.unflatten(structure, [leaf[start : start + slots] for leaf in leaves]), np.array(count - start))
            for start in range(0, count, slots)
        ]
        outputs = call_compiled(_run_first_lanes, pieces, kernel, setting, self._width)
        return jax.tree.map(operator.itemgetter(slice(count)), outputs)

    def each(self, function: Callable[[Array], Any], lanes: range, size: int) -> list[Any]:
        outputs: list[Any] = [None] * len(lanes)

        def task(index: int) -> None:
            with np.errstate(all="ignore"):
                outputs[index] = function(lanes[index])

        if len(lanes) > 1:
            self.enter_context(serial_blas())
        run_tasks(task, len(lanes), most_threads=max(MEMORY // 2 // (8 * size + 1), 1))
        return outputs

    def call(self, kernel: Callable[[Any, Any], Output], lane: Any, setting: Hashable) -> Output:
        return call_compiled(kernel, [(lane,)], setting)

    def advance(self, lanes: float) -> None:
        self._on_advance(lanes)

    def capacity(self, size: int, *, fine: bool = False) -> int:
        return bucket(size, 16, fine=fine)

    def padded(self, array: Array, shape: tuple[int, ...]) -> Array:
        padded = aligned_zeros(shape, array.dtype)
        padded[tuple(map(slice, array.shape))] = array
        return padded

    def _slots(self, n_ratios: int, n_columns: int) -> int:
        """Problems per call. Small ones share calls so that 10 folds and the full fit make one call per core."""
        return max(-(-11 // CORES) if n_columns <= _SMALL_WIDTH else 1, min(self._width // n_ratios, 32))

    def _in_pieces(self, function: Callable[..., Output], stacked: tuple[Any, ...], step: int) -> Output:
        count = len(jax.tree.leaves(stacked)[0])
        if count <= step:
            return function(*stacked)
        lock = threading.Lock()
        outputs: list[Any] = []

        def task(index: int) -> None:
            piece = slice(index * step, (index + 1) * step)
            with np.errstate(all="ignore"):
                result = function(*jax.tree.map(operator.itemgetter(piece), stacked))
            with lock:
                if not outputs:
                    outputs.append(jax.tree.map(lambda leaf: np.empty((count, *leaf.shape[1:]), leaf.dtype), result))
            for output, leaf in zip(jax.tree.leaves(outputs), jax.tree.leaves(result), strict=True):
                output[piece] = leaf

        self.enter_context(serial_blas())
        run_tasks(task, -(-count // step))
        return outputs[0]


def _in_use(function: Callable[[Any], Output], stacked: Any, count: Array, width: int) -> Output:
    """`function(stacked)`. Items that go one at a time are skipped from `count` on, and their outputs are zeros."""
    slots = len(jax.tree.leaves(stacked)[0])
    if slots == 1 or width > 1:
        return function(stacked)

    @jax.jit
    def one(index: Array) -> Output:
        return function(jax.tree.map(lambda array: get(array, index)[None], stacked))

    def fill(index: Array, outputs: Output) -> Output:
        return jax.tree.map(lambda array, item: put(array, index, item[0]), outputs, one(index))

    end = jnp.minimum(count, slots).astype(Index)
    blank = jax.tree.map(lambda item: jnp.zeros((slots, *item.shape[1:]), item.dtype), one.eval_shape(end))
    return lax.fori_loop(Index(0), end, fill, blank)


def _solve_packed(gram: Array, vectors: Array, settings: Array, width: int) -> Solution:
    (slots, _, size), (tol, max_iter, n_lambdas, n_problems) = vectors.shape, settings[0, :4]
    counts = jnp.where(jnp.arange(slots) < n_problems, n_lambdas, 0).astype(jnp.uint32)
    limits = Limits(tol, max_iter.astype(jnp.int32))

    def solve(stacked: tuple[Array, Array, Array]) -> Solution:
        gram, vectors, counts = stacked
        penalties = ElasticNet(*vectors[:, 1:].reshape(len(gram), -1, len(settings), size).swapaxes(0, 1))
        return solve_lanes(Quadratic(gram, vectors[:, 0]), penalties, settings[:, 4:], counts, limits, width)

    return _in_use(solve, (gram, vectors, counts), n_problems, width)


def _run_first_lanes(
    lanes: Any, count: Array, kernel: Callable[[Any, Any], Output], setting: Hashable, width: int
) -> Output:
    return _in_use(lambda lanes: _run_lanes(lanes, kernel, setting, width), lanes, count, width)


def _run_lanes(lanes: Any, kernel: Callable[[Any, Any], Output], setting: Hashable, width: int) -> Output:
    return in_batches(lambda lane: kernel(lane, setting), min(width, len(jax.tree.leaves(lanes)[0])), lanes)
