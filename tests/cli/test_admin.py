import numpy as np


def test_cache_is_shown_and_cleared(run_cli, empty_cache):
    empty_cache.put({"noise": np.random.default_rng(0).random(50_000)}, "key")
    assert run_cli("cache")[1] == f"{empty_cache.directory}: 0.4 MB of at most 2,000 MB\n"
    assert ": 0.0 MB" in run_cli("cache", "--clear")[1] and empty_cache.get("key") is None
