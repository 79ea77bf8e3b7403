"""--scheduler: a Dask cluster to run the bootstrap's refits on."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import click

from bayeswork.errors import listed

SECONDS = 10

scheduler = click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Run the bootstrap on a Dask cluster, such as tcp://HOST:8786. Needs the dask extra.",
)


@contextmanager
def executor(address: str | None) -> Iterator[Any]:
    """A client of the scheduler at `address`, which has a worker; or None, to work here."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client, KilledWorker
        from distributed.comm import CommClosedError
    except ImportError as error:
        raise click.ClickException("--scheduler needs Dask. Install bayeswork[dask].") from error
    if not address.strip():  # Dask would start a cluster of its own
        raise click.UsageError("--scheduler needs an address.")
    try:
        client = Client(address, timeout=SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise click.ClickException(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=SECONDS)
        except TimeoutError as error:
            raise click.ClickException(f"The scheduler at {address} has no workers.") from error
        found = client.run(find_spec, "bayeswork")
        if lacking := [worker for worker, spec in found.items() if spec is None]:
            raise click.ClickException(f"Install bayeswork on the workers {listed(lacking)}.")
        try:
            yield client
        except (CancelledError, CommClosedError, KilledWorker) as error:
            raise click.ClickException(f"The cluster at {address} failed: {error}") from error
