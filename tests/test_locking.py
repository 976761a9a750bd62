import threading
from concurrent.futures import ThreadPoolExecutor

from harken.locking import locked_cached_property


class LazyValues:
    def __init__(self, barrier):
        self.barrier = barrier

    @locked_cached_property
    def first(self):
        return [self.barrier.wait()]

    @locked_cached_property
    def second(self):
        return [self.barrier.wait()]


def test_property_is_computed_once_with_one_lock_per_instance_and_attribute():
    barrier = threading.Barrier(4, timeout=60)  # Passes only if all four are computed concurrently.
    instances = [LazyValues(barrier), LazyValues(barrier)]
    requests = [(instance, name) for instance in instances for name in ("first", "second")] * 2
    with ThreadPoolExecutor(len(requests)) as pool:
        values = list(pool.map(lambda request: getattr(*request), requests))
    assert sorted(values[:4]) == [[0], [1], [2], [3]]
    assert list(map(id, values[:4])) == list(map(id, values[4:]))
