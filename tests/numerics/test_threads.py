"""BLAS is serial on every thread of a pool, and as before afterwards, however the library keeps its count."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from threadpoolctl import ThreadpoolController

from scintegrate._numerics import threads
from scintegrate._numerics.threads import thread_pool


class FakeBlas:
    user_api = "blas"

    def __init__(self, state):
        self.state = state

    def get_num_threads(self):
        return getattr(self.state, "count", 8)

    def set_num_threads(self, count):
        self.state.count = count

    num_threads = property(get_num_threads)


@pytest.fixture(params=["by process", "by thread"])
def blas(request, monkeypatch):
    controller = ThreadpoolController().select(user_api=[])
    controller.lib_controllers = [FakeBlas(threading.local() if request.param == "by thread" else SimpleNamespace())]
    monkeypatch.setattr(threads, "_libraries", lambda: controller)
    return controller.lib_controllers[0]


@pytest.mark.parametrize("size", [1, 3])
def test_every_thread_of_a_pool_is_limited(blas, size):
    blas.set_num_threads(5)
    with thread_pool(size) as pool:
        with thread_pool(size):
            pass
        assert {blas.num_threads, *pool.map(lambda _: blas.num_threads, range(20))} == {1}
    assert blas.num_threads == 5


def overlap(count):
    """Close the first of two pools first, on another thread. Returns the counts that each thread sees afterwards."""
    first = thread_pool(2)
    with ThreadPoolExecutor(1) as other:
        other.submit(first.__enter__).result()
        with thread_pool(2):
            other.submit(first.__exit__, None, None, None).result()
            meanwhile = count()
        return meanwhile, count(), other.submit(count).result()


def test_overlapping_pools(blas):
    assert overlap(blas.get_num_threads) == (1, 8, 8)


def test_overlapping_pools_with_the_installed_blas():
    libraries = threads._libraries()
    if not (shared := libraries.select(threading_layer="pthreads").lib_controllers):
        pytest.skip("no BLAS with one count for the process is installed")
    before = shared[0].num_threads
    threads._set_counts({shared[0]: 3})
    try:
        assert overlap(shared[0].get_num_threads) == (1, 3, 3)
    finally:
        threads._set_counts({shared[0]: before})
