"""Count the sequential loop steps of a JAX function by running it with a counter in every loop."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Literal, jaxprs_in_params

# Primitives that only wrap one jaxpr.
_CALLS = {"jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call"}


def count_steps(function: Callable[..., Any], *arguments: Any) -> tuple[int, Any]:
    """How often any loop body runs, at any depth, in `function(*arguments)`; and its result.

    A loop under `vmap` runs until its last lane is done, and counts so. Each inner step counts once, and the
    outer step that holds it counts too.
    """
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    steps, outputs = jax.jit(lambda *flat: _run(traced, jnp.int32(0), *flat))(*jax.tree.leaves(arguments))
    return int(steps), jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _has_loop(equation: Any) -> bool:
    inner = (each for jaxpr in jaxprs_in_params(equation.params) for each in jaxpr.eqns)
    return equation.primitive.name in ("while", "scan") or any(map(_has_loop, inner))


def _run(closed: Any, steps: Any, *inputs: Any) -> tuple[Any, list[Any]]:
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *inputs], strict=True))

    def read(variables: Any) -> list[Any]:
        return [each.val if isinstance(each, Literal) else values[each] for each in variables]

    for equation in jaxpr.eqns:
        steps, outputs = _apply(equation, steps, read(equation.invars))
        values.update(zip(equation.outvars, outputs, strict=True))
    return steps, read(jaxpr.outvars)


def _apply(equation: Any, steps: Any, inputs: list[Any]) -> tuple[Any, list[Any]]:
    primitive, params = equation.primitive, equation.params
    if primitive.name in _CALLS:
        return _run(params["jaxpr" if "jaxpr" in params else "call_jaxpr"], steps, *inputs)
    if not _has_loop(equation):
        outputs = primitive.bind(*inputs, **params)
        return steps, outputs if primitive.multiple_results else [outputs]
    if primitive.name == "cond":
        branches = [lambda branch=branch: _run(branch, steps, *inputs[1:]) for branch in params["branches"]]
        return lax.switch(inputs[0], branches)
    if primitive.name == "scan":
        return _scan(params, equation.outvars, steps, inputs)
    if primitive.name == "while":
        return _while(params, steps, inputs)
    raise NotImplementedError(f"The loops inside {primitive.name} cannot be counted.")


def _while(params: dict[str, Any], steps: Any, inputs: list[Any]) -> tuple[Any, list[Any]]:
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

    def going(carry: tuple[Any, list[Any]]) -> Any:
        return _run(params["cond_jaxpr"], carry[0], *inputs[:first], *carry[1])[1][0]

    def step(carry: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
        # Under `vmap` the condition has one answer for each lane, and lanes that are done keep their values.
        (steps, new), active = _run(params["body_jaxpr"], carry[0] + 1, *inputs[first:second], *carry[1]), going(carry)
        masks = (jnp.expand_dims(active, range(active.ndim, jnp.ndim(value))) for value in new)
        return steps, list(map(jnp.where, masks, new, carry[1]))

    return lax.while_loop(lambda carry: going(carry).any(), step, (steps, inputs[second:]))


def _scan(params: dict[str, Any], results: Any, steps: Any, inputs: list[Any]) -> tuple[Any, list[Any]]:
    # What is scanned over has one more axis outside the body than inside.
    body = params["jaxpr"]
    carried = sum(outer.aval.ndim == inner.ndim for outer, inner in zip(results, body.out_avals, strict=True))
    first = sum(jnp.ndim(outer) == inner.ndim for outer, inner in zip(inputs, body.in_avals, strict=True)) - carried

    def step(carry: tuple[Any, list[Any]], items: list[Any]) -> tuple[tuple[Any, list[Any]], list[Any]]:
        steps, outputs = _run(body, carry[0] + 1, *inputs[:first], *carry[1], *items)
        return (steps, outputs[:carried]), outputs[carried:]

    start, items = (steps, inputs[first:][:carried]), inputs[first + carried :]
    (steps, carry), stacked = lax.scan(step, start, items, params["length"], params["reverse"])
    return steps, [*carry, *stacked]
