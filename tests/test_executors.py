"""Replicates on other processes, and stopping them."""

import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Client, LocalCluster

import bayeswork as bw
import cases
from bayeswork.numerics import batching


def replicates(draws, executor=None):
    fit = bw.bootstrap(cases.cars_lm(), draws=draws, executor=executor, random_seed=7)
    return fit.tree["posterior"]["beta"].to_numpy()


def test_a_pool_of_threads_gives_the_local_replicates():
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(replicates(2000, pool), replicates(2000))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_default_process_pool_works_after_jax_has_run():
    local = replicates(2000)
    with ProcessPoolExecutor(1) as pool:
        np.testing.assert_allclose(replicates(2000, pool), local, rtol=1e-9)


@pytest.mark.slow
def test_dask_gives_the_local_replicates_though_a_worker_is_killed():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        finished = threading.Event()
        killed = []

        def kill_a_busy_worker():
            while not finished.wait(0.02):
                done = {a: len(keys) for a, keys in client.has_what().items()}
                busy = [a for a, keys in client.processing().items() if keys and done[a] > 3]
                if busy:
                    [nanny] = [n for n in cluster.workers.values() if n.worker_address == busy[0]]
                    nanny.process.process._process.kill()
                    return killed.append(busy[0])

        killer = threading.Thread(target=kill_a_busy_worker)
        killer.start()
        remote = replicates(40_000, client)
        finished.set()
        killer.join()
    assert killed
    np.testing.assert_allclose(remote, replicates(40_000), rtol=1e-9)


def test_ctrl_c_abandons_the_running_jobs_and_starts_no_more():
    steps, main = [], threading.main_thread().ident

    def endless(job):
        def step(batch):
            steps.append(job)
            if len(steps) % 500 == 20:  # again, in case a finaliser swallowed it
                signal.pthread_kill(main, signal.SIGINT)
            time.sleep(0.005)
            return batch

        return batching.in_batches(step, 2000, 1)

    # A shell starts its background jobs with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(batching.in_threads(endless, range(1000)))
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(steps) < 2000
