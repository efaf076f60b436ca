"""The keywords that the public functions share, each declared once with its type, default and meaning."""

import difflib
import functools
import inspect
import textwrap
from collections.abc import Callable
from typing import Annotated, Any, Literal, ParamSpec, TypedDict, TypeVar, get_args, get_type_hints

from numpy.typing import ArrayLike

from jaxpenreg._families import Loss

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class DesignOptions(TypedDict, total=False):
    """How the rows count and the columns are scaled. Every method takes these."""

    weights: Annotated[ArrayLike | None, None, "(n,) row weights, at least 0. Only their ratios matter."]
    standardize: Annotated[bool, True, "Work in units of each column's spread. Results stay in the units of X."]
    intercept: Annotated[bool, True, "Fit an unpenalized intercept."]


class ModelOptions(DesignOptions, total=False):
    """What the elastic net fits, and how accurately."""

    family: Annotated[
        str | Loss, "gaussian", '"gaussian", "binomial", "poisson", "gamma", "multinomial", "cox", or your own `Loss`.'
    ]
    grouped: Annotated[bool, False, "With several classes or responses, keep or drop each column for all at once."]
    ties: Annotated[Literal["breslow", "efron"], "breslow", "How the Cox family treats events at the same time."]
    strata: Annotated[ArrayLike | None, None, "(n,) labels of the Cox family's strata, each with its own baseline."]
    offset: Annotated[ArrayLike | None, None, "(n,) or (n, K): a known term of the linear predictor."]
    penalty_factor: Annotated[
        ArrayLike | None, None, "Scalar or (p,), used as given: 0 leaves a column unpenalized and inf excludes it."
    ]
    lower: Annotated[ArrayLike | None, None, "Scalar or (p,) lower bounds on the coefficients, at most 0."]
    upper: Annotated[ArrayLike | None, None, "Scalar or (p,) upper bounds on the coefficients, at least 0."]
    tol: Annotated[
        float | None,
        None,
        "The objective's distance from its optimum, as a share of the null model's objective. "
        "By default 1e-7 in float64 and 1e-5 in float32. At 1e-12 or less, only rounding is left.",
    ]
    max_iter: Annotated[int, 10_000, "The most passes over the coefficients for one lambda."]
    schedule: Annotated[
        Literal["auto", "wide"] | int,
        "auto",
        '"wide" advances all folds, mixes and lambdas at once, as "auto" does on an accelerator. '
        "A number walks down the lambdas in turn, with that many lanes (a fold at one l1_ratio) in each vmap batch.",
    ]
    progress: Annotated[bool, False, "Show a progress bar on a terminal. It needs rich, from the `cli` extra."]


class PathOptions(ModelOptions, total=False):
    """The model, and the grid of lambdas."""

    lambdas: Annotated[ArrayLike | None, None, "(L,) penalty strengths in any order, instead of the default grid."]
    n_lambdas: Annotated[int, 100, "The length of the default grid."]
    lambda_min_ratio: Annotated[
        float | None, None, "The default grid's last lambda over its first: 1e-3, or 1e-2 when n < p."
    ]


def _declared(options: type) -> dict[str, tuple[Any, ...]]:
    """Each keyword's type, default and meaning."""
    return {name: get_args(hint) for name, hint in get_type_hints(options, include_extras=True).items()}


DEFAULTS: dict[str, Any] = {name: default for name, (_, default, _) in _declared(PathOptions).items()}


def shared_keywords(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Spell out `**options: Unpack[...]` in the signature and docstring, refuse other names, and fill in `DEFAULTS`."""
    signature = inspect.signature(function)
    *own, options = signature.parameters.values()
    declared = _declared(get_args(options.annotation)[0])
    known = {*declared, *(parameter.name for parameter in own)}

    @functools.wraps(function)
    def wrapper(*args: Any, **keywords: Any) -> Result:
        for name in keywords.keys() - known:
            raise TypeError(f"{function.__name__}() has no option {name!r}.{_suggestion(name, known)}")
        return function(*args, **{**DEFAULTS, **keywords})

    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
        for name, (kind, default, _) in declared.items()
    ]
    meanings = [
        textwrap.fill(f"{name}: {meaning}", 100, initial_indent="    ", subsequent_indent="        ")
        for name, (_, _, meaning) in declared.items()
    ]
    wrapper.__signature__ = signature.replace(parameters=[*own, *shared])  # type: ignore[attr-defined]
    wrapper.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Keyword Args:", *meanings])
    return wrapper


def _suggestion(name: str, known: set[str]) -> str:
    if name in ("alpha", "alphas"):
        return " The strength (scikit-learn's alpha) is `lam` or `lambdas`; the mix (glmnet's alpha) is `l1_ratio`."
    matches = difflib.get_close_matches({"cv": "folds"}.get(name, name), known, n=1)
    return "".join(f" Did you mean {match!r}?" for match in matches)
