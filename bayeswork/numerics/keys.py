"""Random keys for compiled code, from the SplitMix64 generator.

It is the splittable generator of Steele, Lea and Flood (2014). A number costs two multiplications,
against twenty rounds for JAX's default, so a sampler that uses it compiles in half the time.
"""

import math
from typing import Any

import jax
import numpy as np
from jax.extend.random import define_prng_impl
from jax.lax import bitcast_convert_type as bitcast

GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
MIXING = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def key_of(seed: Any) -> jax.Array:
    """JAX's key for a seed."""
    return jax.random.key(seed, impl=_SPLITMIX)


def _mixed(state: Any) -> Any:
    for shift, factor in MIXING:
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return state


def _numbers(key: jax.Array, positions: Any) -> Any:
    """The 64-bit numbers at some positions of a key's stream."""
    return _mixed(bitcast(key, np.uint64) + GOLDEN_GAMMA * (positions.astype(np.uint64) + 1))


def _first(key: jax.Array, shape: tuple[int, ...]) -> Any:
    return _numbers(key, jax.lax.iota(np.uint64, math.prod(shape)).reshape(shape))


# JAX holds a key as 32-bit words.
_SPLITMIX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: bitcast(_mixed(seed.astype(np.uint64)), np.uint32),
    split=lambda key, shape: bitcast(_first(key, shape), np.uint32),
    fold_in=lambda key, position: bitcast(_numbers(key, position), np.uint32),
    random_bits=lambda key, width, shape: _first(key, shape).astype(f"uint{width}"),
    name="splitmix64",
    tag="smx",
)
