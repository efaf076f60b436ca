"""Figures of paths and cross-validations. They need matplotlib, from the `plot` extra."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import jax
import numpy as np

from jaxpenreg._arrays import Array
from jaxpenreg._checks import as_count
from jaxpenreg._results import CrossValidation, Path, require_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["coefficients", "cv_curve"]

_LONGEST_LABEL = 32


def coefficients(
    path: Path,
    *,
    against: Literal["lambda", "l1_norm", "step"] | None = None,
    names: Sequence[Any] | None = None,
    output: Any = None,
    standardized: bool = True,
    max_labels: int = 12,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each coefficient along a path, with the simplest model on the left.

    Args:
        path: From any of the path functions, or `cv.path`.
        against: The horizontal axis. By default lambda for the elastic net, the L1 norm for LARS and the Zou-Hastie
            form, and otherwise the step.
        names: The p columns' names. By default the path's `feature_names`, or else x0, x1 and so on.
        output: With several classes or responses, the label of the class, or the index of the response, to draw. By
            default each feature's line is the Euclidean norm of its coefficients.
        standardized: Draw `path.coef * path.scale`, the coefficients as the penalty sees them, not `path.coef`.
        max_labels: The largest this many coefficients get a colour and a name. The others are grey.
        ax: The axes to draw on, or new ones.
    """
    require_path(path)
    path = jax.device_get(path)
    n_columns, names = path.n_features, path.feature_names if names is None else names
    labels = [f"x{column}" for column in range(n_columns)] if names is None else [str(name) for name in names]
    if len(labels) != n_columns:
        raise ValueError(f"names must have one entry for each of the {n_columns} columns, but has {len(labels)}.")
    max_labels = as_count("max_labels", max_labels, least=0)
    default = "step" if path.lambdas is None else "lambda" if path.method == "elastic_net" else "l1_norm"
    axes = {"lambda": path.lambdas, "l1_norm": path.l1_norm, "step": np.arange(len(path))}
    chosen = against or default
    if axes.get(chosen) is None:
        known = ", ".join(repr(name) for name, values in axes.items() if values is not None)
        raise ValueError(f"against must be one of {known} for this path, but is {against!r}.")

    order = axes["step"] if path.lambdas is None or chosen == "step" else np.argsort(-path.lambdas, kind="stable")
    coef, title = _one_line_each(path, output)
    x, coef = axes[chosen][order], (coef * path.scale if standardized else coef)[order]
    sizes = abs(coef).max(axis=0)
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    named, rest = ranked[:max_labels], ranked[max_labels:]

    ax = _axes(ax)
    from matplotlib import colormaps
    from matplotlib.collections import LineCollection

    # LARS is linear in lambda between its knots, so straight lines are right only on a linear axis.
    _set_x_axis(ax, chosen, x, logarithmic=not path.method.endswith("lars"))
    ax.axhline(0, color="0.3", linewidth=0.6)
    lines = np.stack(np.broadcast_arrays(x, coef[:, rest].T), axis=-1)
    ax.add_collection(LineCollection(list(lines), colors="0.78", linewidths=0.6, zorder=1))
    palette = [colormaps["tab10"](k) for k in (0, 1, 2, 3, 4, 5, 6, 8, 9)]
    colours = [palette[k % len(palette)] for k in range(len(named))]
    for column, colour in zip(named, colours, strict=True):
        ax.plot(x, coef[:, column], color=colour, linewidth=1.5, label=_literal(labels[column]))
    ax.autoscale_view()
    ax.set_ylabel(f"standardized {title}" if standardized and path.model.standardize else title)
    _label_ends(ax, x[-1], coef[-1, named], [labels[column] for column in named], colours)
    return ax


def cv_curve(cv: CrossValidation, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the mean held-out score with a band of one standard error, and mark both choices.

    With several mixes, this is the curve of `l1_ratio_min`, and the others are grey.

    Args:
        cv: From `cross_validate`.
        ax: The axes to draw on, or new ones.
    """
    if not isinstance(cv, CrossValidation):
        raise TypeError(f"cv must be the result of `cross_validate`, but is a {type(cv).__name__}.")
    cv = jax.device_get(cv)
    means, errors = np.atleast_2d(cv.mean), np.atleast_2d(cv.se)
    by_step = cv.lambdas is None
    grids = np.atleast_2d(np.arange(means.shape[1]) if by_step else cv.lambdas)
    ax = _axes(ax)
    _set_x_axis(ax, "step" if by_step else "lambda", grids, logarithmic=True)
    for ratio, (x, mean, se) in enumerate(zip(grids, means, errors, strict=True)):
        order = np.argsort(x)
        if ratio != cv.index_ratio:
            ax.plot(x[order], mean[order], color="0.7", linewidth=0.8, zorder=1)
            continue
        label = f"mean at l1_ratio {cv.l1_ratio_min:.3g}" if len(means) > 1 else "mean"
        ax.plot(x[order], mean[order], color="C0", label=label)
        band = (mean - se)[order], (mean + se)[order]
        ax.fill_between(x[order], *band, color="C0", alpha=0.2, linewidth=0, label="one standard error")
        for name, index, colour, style in (
            ("best", cv.index_min, "C3", "--"),
            ("one-SE rule", cv.index_1se, "C2", ":"),
        ):
            place = f"step {index}" if by_step else f"lambda {x[index]:.3g}"
            ax.axvline(
                float(x[index]),
                color=colour,
                linestyle=style,
                label=f"{name}: {place}, {cv.path.n_nonzero[index]} nonzero",
            )
    ax.set_ylabel(f"held-out {_literal(cv.metric)}")
    ax.legend(fontsize="small", loc="best")
    return ax


def _one_line_each(path: Path, output: Any) -> tuple[Array, str]:
    """The (L, p) values to draw, and what they are."""
    if path.coef.ndim == 2:
        if output is not None:
            raise ValueError("output applies only to a path with a coefficient for each class or response.")
        return path.coef, "coefficient"
    if output is None:
        return np.linalg.norm(path.coef, axis=2), f"norm over {'responses' if path.classes is None else 'classes'}"
    outputs = list(path.classes or range(path.coef.shape[2]))
    if output not in outputs:
        raise ValueError(f"output must be one of {', '.join(map(repr, outputs))}, but is {output!r}.")
    kind = "response" if path.classes is None else "class"
    return path.coef[..., outputs.index(output)], f"coefficient of {kind} {_literal(str(output))}"


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("Plots need matplotlib: install jaxpenreg with its `plot` extra.") from error
    return plt.subplots(layout="constrained")[1]


def _set_x_axis(ax: "Axes", against: str, x: Array, *, logarithmic: bool) -> None:
    ax.set_xlabel({"l1_norm": "L1 norm"}.get(against, against))
    if against == "step":
        ax.locator_params(axis="x", integer=True)
    if against != "lambda":
        return
    if logarithmic and (x > 0).all():
        ax.set_xscale("log")
    elif logarithmic and (x > 0).any():
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(x[x > 0].min())))
    ax.xaxis.set_inverted(True)


def _literal(name: str) -> str:
    """A name on one line and of bounded length, with matplotlib's mathematics switched off."""
    name = " ".join(name.split())
    half = _LONGEST_LABEL // 2
    name = name if len(name) <= _LONGEST_LABEL else f"{name[: half - 1]}\N{HORIZONTAL ELLIPSIS}{name[-half:]}"
    return name.replace("$", r"\$")


def _label_ends(ax: "Axes", x: float, ends: Array, names: list[str], colours: list[Any]) -> None:
    """Name each line in the right margin, as near its end as the other names allow."""
    bottom, top = ax.get_ylim()
    order = np.argsort(ends)
    # Heights as shares of the axes, at least one line of text apart.
    spacing = min(11 * ax.figure.dpi / 72 / ax.get_window_extent().height, 1 / max(len(ends), 1))
    stack = spacing * np.arange(len(ends))
    slack = (ends[order] - bottom) / (top - bottom) - stack
    slack = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
    heights = np.clip(slack, spacing / 2, 1 - spacing * (len(ends) - 0.5)) + stack
    for line, height in zip(order, heights, strict=True):
        leader = {"arrowstyle": "-", "color": colours[line], "linewidth": 0.5, "linestyle": ":", "relpos": (0, 0.5)}
        ax.annotate(
            _literal(names[line]),
            xy=(x, ends[line]),
            xytext=(1.02, height),
            textcoords="axes fraction",
            color=colours[line],
            fontsize=8.5,
            verticalalignment="center",
            arrowprops=leader,
        )
