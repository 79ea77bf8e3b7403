"""Keeps compiled code between processes, in JAX's own cache, and bounds it within one."""

import os

import jax
from platformdirs import user_cache_path

MAX_BYTES = 256 * 2**20
# Anything quicker is compiled faster than a full cache is tidied.
MIN_SECONDS = 0.1
# An analysis makes about ten programs.
MAX_PROGRAMS = 150

_programs: set[object] = set()


def keep_compiled_code() -> None:
    """Turn the cache on in the user's cache folder, unless they have chosen a folder for JAX."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder = user_cache_path("bayeswork")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:  # a read-only home costs time, not answers
        return
    settings = {
        "jax_compilation_cache_dir": str(folder),
        "jax_compilation_cache_max_size": MAX_BYTES,
        "jax_persistent_cache_min_compile_time_secs": MIN_SECONDS,
    }
    for name, value in settings.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)


def make_room_for(fingerprint: object) -> None:
    """Empty JAX's caches after many programs, since they keep a trace for every shape seen."""
    if fingerprint not in _programs and len(_programs) >= MAX_PROGRAMS:
        _programs.clear()
        jax.clear_caches()
    _programs.add(fingerprint)
