"""The bootstrap: the spread of the MLE over data sets like the one observed."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pymc as pm
from numpy.typing import ArrayLike

from bayeswork.errors import ModelError, listed
from bayeswork.methods.bootstrap_fit import bootstrap_fit
from bayeswork.methods.options import Initvals, Potentials, Seed, VarNames, job_seed, require_count
from bayeswork.methods.procedure import Procedure
from bayeswork.methods.refitting import Refitting
from bayeswork.methods.replication import Replication, Request
from bayeswork.methods.resampling import Scheme
from bayeswork.methods.statistic import Statistic
from bayeswork.numerics.executors import Executor
from bayeswork.numerics.information import PENALISED
from bayeswork.results import BootstrapFit

type Models = pm.Model | Mapping[str, pm.Model] | Callable[[Any], pm.Model]


def bootstrap(
    model: Models,
    *,
    kind: str | None = None,
    draws: int = 2000,
    strata: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    block: int | None = None,
    statistic: Statistic | None = None,
    select: str | None = None,
    data: Any = None,
    executor: Executor | None = None,
    weights: ArrayLike | None = None,
    latent: Sequence[str] | None = None,
    quadrature_nodes: int | None = None,
    var_names: VarNames = None,
    initvals: Initvals = None,
    potentials: Potentials = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> BootstrapFit:
    """Refit the MLE to `draws` replicate data sets.

    `kind` says how a replicate is made. The default is "cases" where the model has independent
    units, and otherwise "parametric".

    - "cases" resamples rows, or whole groups where an effect ties rows together. It stays valid
      when the model's variance is wrong, but its intervals are short in small samples.
    - "bayesian" weights the same units smoothly, so a rare level is never lost.
    - "parametric" simulates from the fitted model. It needs no independent units, and is only as
      right as the model.
    - "residual" keeps the covariates and deals out the residuals again, so needs equal variances.
    - "wild" flips each residual's sign. It allows any variances, but says nothing of a scale.

    Say how the rows were sampled, or they are taken to be independent. `strata` draws within each
    label, and `groups` draws whole clusters. Each is a label for each row, or the name of a
    `pm.Data` or a formula's column. `block` draws runs of that many rows, for a series.

    To carry the uncertainty of a choice, pass {name: model} and the criterion to `select` by
    ("aic", the default, "aicc" or "bic"), or pass a function that builds a model from `data`.
    Either is done again in each replicate.

    `statistic` is a function of a dict of the estimates, and is reported beside them. `executor`
    is a `concurrent.futures` executor or a Dask client; one `random_seed` gives the same replicates
    on any. The rest are the options of `bw.mle`.

    Each replicate is converged to 1e-3 of a standard error, or else counted in `fit.failed`.

    >>> from bayeswork.models import linear
    >>> fit = bw.bootstrap(linear.build(), random_seed=0)
    >>> fit.summary().loc["beta[speed]", ["se", "lower", "upper"]].round(1).tolist()
    [0.4, 3.1, 4.7]
    """
    if statistic is not None and not callable(statistic):
        raise ValueError(f"statistic must be a function of the estimates; got {statistic!r}.")
    replication = replicate(
        model,
        Scheme(kind, strata, groups, block),
        draws=draws,
        select=select,
        data=data,
        executor=executor,
        random_seed=random_seed,
        progressbar=progressbar,
        weights=weights,
        latent=latent,
        quadrature_nodes=quadrature_nodes,
        initvals=initvals,
        potentials=potentials,
    )
    return bootstrap_fit(replication, request_for(replication, var_names, statistic))


def replicate(
    model: Models,
    scheme: Scheme,
    *,
    draws: int,
    select: str | None = None,
    data: Any = None,
    executor: Executor | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    **fitting: Any,
) -> Replication:
    """Plan the replicates of whatever the user passed. `fitting` holds the options of the MLE."""
    require_count("draws", draws, 2)
    if select is not None and not isinstance(model, Mapping):
        raise ValueError("select chooses among models, so pass them as {name: model}.")
    if select not in (None, *PENALISED):
        raise ValueError(f"select must be one of {listed(map(repr, PENALISED))}; got {select!r}.")
    is_function = callable(model) and not isinstance(model, pm.Model)
    if is_function != (data is not None):
        raise ValueError("A function that builds a model needs data=, and nothing else takes it.")
    if isinstance(model, Mapping) and not model:
        raise ValueError("There are no models to choose among.")
    replication = (
        Procedure(model, data, scheme, fitting)  # type: ignore[arg-type]
        if is_function
        else Refitting(
            model if isinstance(model, Mapping) else {"": model}, select or "aic", scheme, fitting
        )
    )
    seed = job_seed(random_seed)
    replication.plan(draws, seed, executor, progressbar)
    return replication


def request_for(
    replication: Replication, var_names: VarNames, statistic: Statistic | None = None
) -> Request:
    """Of several models, only the quantities that they all have can be reported."""
    shapes = replication.original.model.quantities(var_names).shapes
    rivals = [each.model for each in replication.candidates.values()]
    shared = [n for n, shape in shapes.items() if all(m.shapes.get(n) == shape for m in rivals)]
    if var_names is not None and (unshared := [name for name in shapes if name not in shared]):
        raise ModelError(
            f"Not every model has {listed(unshared)}, with the same shape. Give each model a "
            "Deterministic of one name, or pass statistic=.",
            unshared,
        )
    return Request(tuple(shared), statistic)
