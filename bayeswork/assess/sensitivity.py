"""Whether the prior moves the posterior, by power-scaling it (Kallioinen and others, 2024)."""

import numpy as np
from arviz_stats.base import array_stats

from bayeswork.errors import Finding, listed
from bayeswork.graph.prior import known_latent, log_prior
from bayeswork.numerics.batching import map_draws
from bayeswork.present.tables import element_labels, number
from bayeswork.results import Fit

# ArviZ's own threshold, and the pull (in posterior SDs) or share of the precision that matters.
SENSITIVE, PULL, SHARE = 0.05, 0.3, 0.3
POWERS = 0.99, 1.01


def prior_findings(posterior: Fit, mle: Fit | None) -> list[Finding]:
    """The distribution of a group's effect is part of the likelihood, so is not scaled."""
    model, draws = posterior.source.model, dict(posterior.source.draws)
    names = [name for name in model.space.values if name not in known_latent(model)]
    if not names:
        return []
    density = map_draws(log_prior(model, names), draws, model.space.size)
    quantities = model.quantities(names)
    values = quantities.evaluate(draws)
    if not np.isfinite(density).all() or np.ptp(density) < 1e-6:
        return []
    with np.errstate(all="ignore"):
        standard = np.nan_to_num((values - values.mean(axis=0)) / values.std(axis=0))
    # Raising the prior to a power moves an expectation by its covariance with the log prior.
    centred = (density - density.mean()) / len(density)
    pulls, shares = centred @ standard, -(centred @ standard**2)
    noise = 4 * density.std() / np.sqrt(len(density) / 4)
    sizes = np.maximum((abs(pulls) - noise) / PULL, (shares - 2 * noise) / SHARE)
    order = [i for i in np.argsort(-sizes)[:20] if sizes[i] > 1]
    if not order:
        return []
    smoothed = (array_stats.power_scale_lw(density[None], p, (0, 1), prob=0.05) for p in POWERS)
    weights = [np.exp(logs) for logs, _ in smoothed]
    sense = {
        i: float(array_stats.power_scale_sense(standard[None, :, i], *weights, *POWERS))
        for i in order
    }
    if not (order := [i for i in order if sense[i] > SENSITIVE]):
        return []
    labels, i = element_labels(quantities.dataset(values[0])), order[0]
    against = ""
    if mle and labels[i] in (table := mle.summary()).index:
        estimate, se = table.loc[labels[i], ["estimate", "se"]]
        sd = values[:, i].std()
        against = (
            f" Its posterior is {number(values[:, i].mean(), sd)} ± {number(sd, sd)}, and its MLE "
            f"{number(estimate, sd)} ± {number(se, sd)}."
        )
    message = (
        f"The prior moves {listed((labels[j] for j in order), 5)}. For {labels[i]} the "
        f"power-scaling sensitivity is {sense[i]:.2f}, where {SENSITIVE} is a concern: a slightly "
        f"stronger prior shifts its mean by {pulls[i] / 10:+.2f} SD for each 10%.{against} That is "
        "right if you believe the prior; if it was meant to be vague, widen it."
    )
    return [
        Finding(
            "prior_moves_estimate", tuple(dict.fromkeys(quantities.owners[order].tolist())), message
        )
    ]
