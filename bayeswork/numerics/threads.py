"""Keeps NumPy's threads out of the way of compiled code."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock, _limit, _users = threading.RLock(), ExitStack(), set[object]()
_controller = cache(ThreadpoolController)  # finding the libraries takes milliseconds


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For work that alternates NumPy with compiled code on every core.

    After each product BLAS's threads spin for up to a tenth of a second, on the cores that are
    needed next. The limit is the whole process's: the first user sets it and the last lifts it.
    """
    with _lock:
        if not _users:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users.add(user := object())
    try:
        yield
    finally:
        with _lock:
            _users.remove(user)
            if not _users:
                _limit.close()
