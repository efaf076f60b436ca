"""Choose between a CPU's program and an accelerator's when they are lowered, and trace only the one that is needed.

`jax.export` lowers for platforms that this machine lacks, so the choice belongs to `lax.platform_dependent`. That
traces every branch, which would add a tenth to a third to each first call. The branch for the other kind of hardware is
therefore a placeholder, which is traced only if it is ever lowered.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxpenreg._arrays import Array

Output = TypeVar("Output")
# From arrays to a list of arrays.
Flat = Callable[..., Sequence[Array]]


def by_platform(on_cpu: Callable[..., Output], elsewhere: Callable[..., Output], *arguments: Any) -> Output:
    """Call one of two functions whose results have the same shapes. Neither may close over a tracer."""
    at_cpu = jax.default_backend() == "cpu"
    home, away = (jax.jit(on_cpu), elsewhere) if at_cpu else (jax.jit(elsewhere), on_cpu)
    shapes, results = jax.tree.flatten(home.eval_shape(*arguments))
    leaves, structure = jax.tree.flatten(arguments)

    def flat(*leaves: Array) -> list[Array]:
        return jax.tree.leaves(away(*jax.tree.unflatten(structure, leaves)))

    def here() -> Output:
        return home(*arguments)

    def there() -> Output:
        return jax.tree.unflatten(results, _defer(flat, shapes, *leaves))

    return lax.platform_dependent(cpu=here if at_cpu else there, default=there if at_cpu else here)


def _defer(function: Flat, shapes: Sequence[Any], *arrays: Array) -> list[Array]:
    """`function(*arrays)`, whose results are promised to have the shapes and dtypes of `shapes`."""
    types = tuple(jax.core.ShapedArray(each.shape, each.dtype) for each in shapes)
    return _deferred.bind(*arrays, function=function, types=types)


def _lower(*arrays: Array, function: Flat, types: Sequence[Any]) -> Sequence[Array]:
    return function(*arrays)


def _batch(arrays: Any, axes: Any, *, function: Flat, types: Sequence[Any]) -> tuple[list[Array], list[int]]:
    size = next(array.shape[axis] for array, axis in zip(arrays, axes, strict=True) if axis is not None)
    shapes = [jax.ShapeDtypeStruct((size, *each.shape), each.dtype) for each in types]
    return _defer(jax.vmap(function, tuple(axes)), shapes, *arrays), [0] * len(types)


def _varying(function: Flat, arrays: Sequence[Array], places: list[int]) -> Flat:
    """`function` of the arguments at `places`, with the others fixed at `arrays`."""
    return lambda *chosen: function(*(dict(enumerate(arrays)) | dict(zip(places, chosen, strict=True))).values())


def _differentiate(arrays: Any, tangents: Any, *, function: Flat, types: Sequence[Any]) -> tuple[list[Array], Any]:
    moving = [k for k, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    smooth = [k for k, each in enumerate(types) if jnp.issubdtype(each.dtype, jnp.floating)]
    count = len(arrays)

    def slopes(*both: Array) -> list[Array]:
        _, slopes = jax.jvp(_varying(function, both[:count], moving), tuple(both[k] for k in moving), both[count:])
        return [slopes[k] for k in smooth]

    found = iter(_defer(slopes, [types[k] for k in smooth], *arrays, *(tangents[k] for k in moving)))
    changes = [next(found) if k in smooth else ad.Zero(each.to_tangent_aval()) for k, each in enumerate(types)]
    return _defer(function, types, *arrays), changes


def _transpose(cotangents: Any, *arrays: Any, function: Flat, types: Sequence[Any]) -> list[Array | None]:
    linear = [k for k, array in enumerate(arrays) if ad.is_undefined_primal(array)]
    given = [k for k, cotangent in enumerate(cotangents) if not isinstance(cotangent, ad.Zero)]
    origin = [jnp.zeros(each.aval.shape, each.aval.dtype) if k in linear else each for k, each in enumerate(arrays)]
    count = len(arrays)

    def pulled(*both: Array) -> Sequence[Array]:
        def used(*chosen: Array) -> tuple[Array, ...]:
            results = _varying(function, both[:count], linear)(*chosen)
            return tuple(results[k] for k in given)

        return jax.vjp(used, *(both[k] for k in linear))[1](both[count:])

    found = iter(_defer(pulled, [origin[k] for k in linear], *origin, *(cotangents[k] for k in given)))
    return [next(found) if k in linear else None for k in range(count)]


_deferred = Primitive("deferred")
_deferred.multiple_results = True
_deferred.def_abstract_eval(lambda *_, function, types: types)
mlir.register_lowering(_deferred, mlir.lower_fun(_lower, multiple_results=True))
batching.primitive_batchers[_deferred] = _batch
ad.primitive_jvps[_deferred] = _differentiate
ad.primitive_transposes[_deferred] = _transpose
