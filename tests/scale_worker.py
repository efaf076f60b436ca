"""What the tests of several devices run in processes of their own: JAX fixes its devices when it starts."""

import os
import pickle
import re
import sys
from pathlib import Path

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import jaxpenreg as jpr
from jaxpenreg import _dispatch
from jaxpenreg._design import shards

N, P = 403, 6


def problem():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, P))
    y = X[:, 0] - X[:, 2] + rng.normal(size=N)
    # In order of y, so that the first process sees one class and small weights.
    return X[y.argsort()] + 1000, np.sort(y), np.linspace(0.1, 5, N), np.where(np.sort(y) > 0, "yes", "no")


def gaussian(X, y, weights):
    return jpr.cross_validate(X, y, weights=weights, folds=5, tol=1e-13)


def binomial(X, labels, weights):
    options = {"folds": 2, "n_lambdas": 3, "keep_predictions": True, "tol": 1e-13}
    return jpr.cross_validate(X, labels, weights=weights, family="binomial", **options)


def refusal(function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except (TypeError, ValueError) as error:
        return str(error)
    return ""


def watch(module, name, seen):
    """Note each exchange in the programs that a jitted function compiles: its kind, its place, and its shapes."""
    function = getattr(module, name)

    def watched(*arguments):
        found = []
        for block in function.lower(*arguments).compile().as_text().split("\n\n"):
            for shapes, kind in re.findall(r"= (.*?) (all-[a-z-]+|collective-[a-z-]+|reduce-scatter)\(", block):
                sizes = [[int(size) for size in re.findall(r"\d+", shape)] for shape in re.findall(r"\[.*?]", shapes)]
                found.append((kind, "ENTRY" in block, sizes))
        seen.append(found)
        return function(*arguments)

    setattr(module, name, watched)


def devices():
    jax.config.update("jax_num_cpu_devices", 4)
    (X, y, weights, labels), seen = problem(), []
    watch(_dispatch, "_traced", seen)
    watch(shards, "_reduce", seen)
    mesh, (rows,) = jax.make_mesh((2, 2), ("a", "b")), jpr.shard_rows(X)
    with jax.enable_x64(True):
        copies = jax.device_put(X, NamedSharding(mesh, PartitionSpec()))
        halves = jax.device_put(X[:-1], NamedSharding(mesh, PartitionSpec("b")))
    # The caller's own mesh must not get in the way.
    jax.set_mesh(mesh)
    fits = {
        "rows gaussian": gaussian(rows, y, weights),
        "rows binomial": binomial(rows, labels, weights),
        "lanes gaussian": gaussian(copies, y, weights),
        "lanes binomial": binomial(copies, labels, weights),
        "array": gaussian(halves, y[:-1], weights[:-1]),
    }
    exchanges = dict(zip(fits, seen, strict=True))
    X[-1, 4] = np.nan
    refusals = {
        "cox": refusal(jpr.fit_path, rows, np.c_[weights, y > 0], family="cox"),
        "greedy": refusal(jpr.cross_validate, rows, y, method="lars", metric="mae"),
        "nan": refusal(gaussian, *jpr.shard_rows(X, y, weights)),
        "traced": refusal(jax.jit(lambda lam: jpr.fit(rows, y, lam)), 0.1),
    }
    return {**jax.device_get(fits), "exchanges": exchanges, "refusals": refusals}


def host(file, port, process):
    address = f"127.0.0.1:{port}"
    jax.config.update("jax_num_cpu_devices", 1 + process)
    jax.distributed.initialize(
        address,
        2,
        process,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
        heartbeat_timeout_seconds=6,
    )
    own = [array[slice(100, None) if process else slice(100)] for array in problem()]
    results = {
        "short": refusal(jpr.shard_rows, own[0], own[1][process:]),
        "narrow": refusal(jpr.shard_rows, own[0][:, process:]),
    }
    X, y, weights, labels = jpr.shard_rows(*own)
    results |= {"gaussian": gaussian(X, y, weights), "binomial": binomial(X, labels, weights)}
    with jax.enable_x64(True):
        arrays = [jax.make_array_from_callback(a[1:].shape, X.array.sharding, a[1:].__getitem__) for a in problem()[:3]]
    results["arrays"] = jax.device_get(gaussian(*arrays))
    results["held"] = sum(len(shard.data) for shard in X.array.addressable_shards)
    Path(file).write_bytes(pickle.dumps(results))
    gaussian(X, y, weights)
    if process:
        os._exit(9)
    binomial(X, labels, weights)
    print("finished alone")


if __name__ == "__main__":
    file, *numbers = sys.argv[1:]
    if numbers:
        host(file, *map(int, numbers))
    else:
        Path(file).write_bytes(pickle.dumps(devices()))
