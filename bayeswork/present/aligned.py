"""Gives several methods' draws one shape, since ArviZ draws unequal trees as blank plots."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from bayeswork.numerics.draws import even_positions


def aligned(posteriors: Mapping[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """The variables that all have, as one chain each, thinned to the shortest's length."""
    first, *others = posteriors.values()
    shared = [name for name in first if all(name in other for other in others)]
    whole = {method: _without_gaps(each[shared]) for method, each in posteriors.items()}
    count = min(each.sizes["chain"] * each.sizes["draw"] for each in whole.values())
    return {method: _thinned(posterior, count) for method, posterior in whole.items()}


def _without_gaps(posterior: xr.Dataset) -> xr.Dataset:
    """Drop the replicates that lack a quantity which others have: ArviZ would draw it blank."""
    gaps = posterior.isnull() & posterior.notnull().any(["chain", "draw"])
    by_draw = [gap.any([dim for dim in gap.dims if dim != "draw"]) for gap in gaps.values()]
    return posterior.isel(draw=~np.any(by_draw, axis=0))


def _thinned(posterior: xr.Dataset, count: int) -> xr.Dataset:
    """`count` evenly spaced draws, as one chain."""
    length = posterior.sizes["draw"]
    chosen = even_positions(posterior.sizes["chain"] * length, count)
    chain, draw = (xr.DataArray(each, dims="draw") for each in np.divmod(chosen, length))
    thinned = posterior.drop_vars(["chain", "draw"]).isel(chain=chain, draw=draw)
    return thinned.assign_coords(draw=np.arange(count)).expand_dims(chain=[0])
