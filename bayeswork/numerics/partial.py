"""JAX's `Partial`: a function that carries arrays, which compiled code takes as arguments.

It is declared again for mypy, which would take an attribute of this type for a bound method, since
`functools.partial` is a descriptor.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

__all__ = ["Partial"]

if TYPE_CHECKING:

    class Partial:
        func: Callable[..., Any]
        args: tuple[Any, ...]

        def __init__(self, func: Callable[..., Any], *args: Any, **keywords: Any) -> None: ...

        def __call__(self, *args: Any, **keywords: Any) -> Any: ...

else:
    from jax.tree_util import Partial
