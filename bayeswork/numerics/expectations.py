"""E[-log q(X)] and E[log p(X) - log q(X)] for X from p: by sum, quadrature or Monte Carlo.

Distributions may be arrays of independent elements. Each result has one value an element.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import tanhsinh

from bayeswork.numerics.batching import Floats, Mask

#: Draws that show where a distribution lies, and the most elements that quadrature takes on.
PILOT_DRAWS, MAX_ELEMENTS = 2000, 2000
#: The most terms of a sum, and the most probability that a sum or a quadrature may miss.
MAX_TERMS, MISSED = 2**22, 1e-7


class Distribution(Protocol):
    shape: tuple[int, ...]
    is_discrete: bool
    value_axes: int

    def log(self, values: NDArray[Any]) -> Floats: ...
    def draw(self, rng: np.random.Generator, count: int) -> NDArray[Any]: ...


class Expectation(NamedTuple):
    value: Floats
    error: Floats
    method: str


class Integrand:
    """`-log q`, plus `log p` if the expectation is `relative`."""

    def __init__(self, p: Distribution, q: Distribution, relative: bool) -> None:
        self.p, self.q, self._relative = p, q, relative
        self.shape = np.broadcast_shapes(p.shape, q.shape)

    def at(self, values: NDArray[Any]) -> tuple[Floats, Floats]:
        """log p and the integrand, which is 0 where p is."""
        values = np.broadcast_to(values, values.shape[: values.ndim - len(self.shape)] + self.shape)
        log_p, log_q = (np.fmax(each.log(values), -np.inf) for each in (self.p, self.q))
        with np.errstate(invalid="ignore"):
            return log_p, np.where(log_p == -np.inf, 0, (log_p if self._relative else 0) - log_q)

    def at_draws(self, draws: NDArray[Any]) -> tuple[Floats, Mask]:
        """The integrand, and which draws were moved off a pole of p that they had rounded to."""
        log_p, values = self.at(draws)
        if (moved := log_p == np.inf).any() and not self.p.value_axes:
            values = self.at(np.where(moved, np.nextafter(draws, draws.mean(axis=0)), draws))[1]
        return values, moved

    def draws(self, of: Distribution, rng: np.random.Generator, count: int) -> NDArray[Any]:
        """With the axes of the two distributions together."""
        padding = (1,) * (len(self.shape) - len(of.shape))
        values = of.draw(rng, count).reshape(count, *padding, *of.shape)
        return np.broadcast_to(values, (count, *self.shape))


def expectation(
    f: Integrand, method: str | None, draws: int, rng: np.random.Generator
) -> Expectation | None:
    """By the exact method that suits, or else by Monte Carlo. None if `method` does not suit."""
    exact = "sum" if f.p.is_discrete else "quadrature"
    # The mean over a very long array needs few draws of each element.
    share = min(MAX_ELEMENTS / max(np.prod(f.shape), 1), 1)
    own, others = (f.draws(each, rng, max(int(share * PILOT_DRAWS), 20)) for each in (f.p, f.q))
    infinite = _surely_infinite(f, own, others)
    found = None
    if method in (None, exact) and not f.p.value_axes and share == 1:
        with np.errstate(all="ignore"):
            found = _summed(f, own) if f.p.is_discrete else _integrated(f, own, others)
    if found is None and method in (None, "monte carlo"):
        found = _simulated(f, max(int(share * draws), min(draws, 20)), rng)
    if found is None:
        return None
    infinite = infinite | (found.value == np.inf)
    value, error = np.where(infinite, np.inf, found.value), np.where(infinite, 0, found.error)
    return Expectation(value, error, found.method)


def _surely_infinite(f: Integrand, own: NDArray[Any], others: NDArray[Any]) -> Mask:
    """Whether p has mass where q has none, or a tail too heavy for q's."""
    if f.p.is_discrete != f.q.is_discrete:
        return np.array(True)
    infinite: Mask = (f.at_draws(own)[0] == np.inf).any(axis=0)
    if f.p.value_axes:
        return infinite
    with np.errstate(all="ignore"):
        (low, high), (q_low, q_high) = _support(f, f.p, own), _support(f, f.q, others)
        infinite |= (low < q_low - 1e-12 * np.abs(q_low)) | (high > q_high + 1e-12 * np.abs(q_high))
        if f.p.is_discrete:
            return infinite
        # A point that is drawn twice is an atom, as censoring makes.
        ordered = np.sort(own, axis=0)
        atoms = np.where(ordered[5:] == ordered[:-5], ordered[5:], np.nan)
        for atom in (np.fmin.reduce(atoms), np.fmax.reduce(atoms)):
            # A spike's draws round to its end too, but there its density is not finite.
            is_atom = ~np.isnan(atom) & np.isfinite(f.at(np.nan_to_num(atom)[None])[0][0])
            infinite |= is_atom & (others != atom).all(axis=0)
        # An integral converges only if x p(x) f(x) dies away, towards infinity or an end at 0.
        scale = np.abs(own).mean(axis=0)
        for end, side in ((low, -1), (high, 1)):
            powers = np.multiply.outer([20, 40], np.where(end == 0, -1, 1))
            far = np.where(end == 0, -side, side) * scale * 10.0**powers
            log_p, values = f.at(far)
            near, further = np.log(np.abs(far)) + log_p + np.log(np.abs(values))
            lives = (further > near - 1) & (np.log(np.abs(far[1])) + log_p[1] > -700)
            outgrows_a_log = values[1] > 10 * np.abs(values[0])  # which any power of x would tame
            infinite |= (np.isinf(end) | (end == 0)) & lives & outgrows_a_log
            infinite |= np.isinf(end) & _grows_until_overflow(f, own, side)
    return infinite


def _grows_until_overflow(f: Integrand, own: Floats, side: int) -> Mask:
    """Whether a tail's share is large and still rising where -log q passes the largest float."""
    low, middle, high = np.quantile(own, [0.25, 0.5, 0.75], axis=0)
    distances = np.multiply.outer(np.geomspace(1, 1e8, 128), high - low)
    log_p, values = f.at(middle + side * distances)
    shares = np.log(distances) + log_p + np.log(values)
    first = np.argmax(values == np.inf, axis=0)
    before, last = np.take_along_axis(shares, np.array([first - 2, first - 1]), axis=0)
    return np.asarray((first > 1) & (last > 0) & (last > before))


def _support(f: Integrand, of: Distribution, draws: NDArray[Any]) -> Floats:
    """The two ends, found by bisecting the floats between a draw and infinity."""
    most = 2.0**50 if of.is_discrete else 1e300
    middle = np.sort(draws, axis=0)[len(draws) // 2].astype(float)

    def order(x: Any) -> Any:
        return np.sign(x).astype(np.int64) * np.abs(x).view(np.int64)

    def number(rank: Any) -> Any:
        x = np.sign(rank) * np.abs(rank).view(float)
        return np.trunc(x) if of.is_discrete else x

    inside = order(np.array([draws.min(axis=0), draws.max(axis=0)], float))
    inside = np.where(of.log(number(inside)) > -np.inf, inside, order(np.array([middle, middle])))
    outside = order(np.multiply.outer([-most, most], np.ones(f.shape)))
    is_endless = of.log(number(outside)) > -np.inf
    for _ in range(64):
        halfway = inside // 2 + outside // 2 + (inside % 2 + outside % 2) // 2
        possible = of.log(number(halfway)) > -np.inf
        inside, outside = np.where(possible, halfway, inside), np.where(possible, outside, halfway)
    ends = number(inside)
    ends = np.where(np.abs(ends) < 1e-100, 0, ends)
    # A log density that overflows, as the normal's does, has not reached an end.
    is_endless |= (ends != 0) & ((of.log(number(inside)) < -1e100) | (np.abs(ends) > 1e100))
    return np.where(is_endless, np.multiply.outer([-np.inf, np.inf], np.ones(f.shape)), ends)


def _summed(f: Integrand, own: NDArray[Any]) -> Expectation | None:
    low, high = own.min(axis=0), own.max(axis=0)
    margin, previous = int((high - low).max()) + 10, np.full(f.shape, np.nan)
    while (length := int((high - low).max()) + 2 * margin) * low.size <= MAX_TERMS:
        log_p, values = f.at(np.add.outer(np.arange(length), low - margin))
        chances = np.exp(log_p)
        total = np.where(chances > 0, chances * values, 0).sum(axis=0)
        change = np.where(np.isinf(total), 0, np.abs(total - previous))
        if (np.abs(chances.sum(axis=0) - 1) < MISSED).all() and (change < 1e-10).all():
            return Expectation(total, change + 1e-15 * np.abs(total), "sum")
        margin, previous = 4 * margin, total
    return None


def _integrated(f: Integrand, own: Floats, others: Floats) -> Expectation | None:
    """Piece by piece between both distributions' quantiles, so that no peak is stepped over."""
    low, high = _support(f, f.p, own)
    levels = [0.001, 0.02, 0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9, 0.98, 0.999]
    inner = np.concatenate(
        [np.quantile(own, levels, axis=0), np.quantile(others, [0.25, 0.5, 0.75], axis=0)]
    )
    cuts = np.sort(np.concatenate([[low], np.clip(inner, inner[0], inner[10]), [high]]), axis=0)
    scale = np.where(inner[9] > inner[1], inner[9] - inner[1], 1)
    # Axes (mass or expectation, piece, element...), and then the nodes.
    ends = np.broadcast_to(cuts / scale, (2, *cuts.shape))

    def integrand(nodes: Floats) -> Floats:
        at = nodes if nodes.ndim > ends.ndim else nodes[..., None]
        log_p, values = f.at(np.moveaxis(at[0], -1, 0) * scale)
        density = np.exp(log_p) * scale
        both = np.array([density, np.where(density > 0, density * values, 0)])
        return np.moveaxis(both, 1, -1).reshape(nodes.shape)

    found = tanhsinh(
        integrand,
        ends[:, :-1],
        ends[:, 1:],
        atol=1e-13,
        minlevel=4,
        maxlevel=7,
        preserve_shape=True,
    )
    (mass, value), error = found.integral.sum(axis=1), np.nan_to_num(found.error[1]).sum(axis=0)
    if not (np.abs(mass - 1) < 100 * MISSED).all() or np.isnan(value).any():  # atoms, or a spike
        return None
    return Expectation(value / mass, error + np.abs(mass - 1) * (1 + np.abs(value)), "quadrature")


def _simulated(f: Integrand, draws: int, rng: np.random.Generator) -> Expectation:
    block = max(2**21 // int(np.prod(f.shape)), 2)
    sums, squares, doubt, centre = np.zeros(()), np.zeros(()), np.zeros(()), None
    with np.errstate(invalid="ignore"):
        for first in range(0, draws, block):
            values, moved = f.at_draws(f.draws(f.p, rng, min(block, draws - first)))
            # Their true values lie further out than floats can show, by about as much again.
            doubt = doubt + np.abs(values).sum(axis=0, where=moved)
            centre = np.nan_to_num(values.mean(axis=0), posinf=0) if centre is None else centre
            sums, squares = (
                sums + (values - centre).sum(axis=0),
                squares + ((values - centre) ** 2).sum(axis=0),
            )
        variance = np.maximum(squares - sums**2 / draws, 0) / (draws - 1)
    assert centre is not None
    error = np.sqrt(variance / draws) + doubt / draws
    return Expectation(centre + sums / draws, error, "monte carlo")
