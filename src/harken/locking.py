"""Locks that let threads share lazily loaded models and lazily computed values."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

TRANSFORMERS_LOCK = threading.RLock()
"""Held while importing transformers or constructing its modules, neither of which is thread-safe.

Its lazy imports fail when they overlap, and `no_init_weights` patches global functions.
"""
_locks_by_key: dict[Hashable, threading.Lock] = {}


def get_lock(*key: Hashable) -> threading.Lock:
    """Return this process's lock for `key`, creating it on first use."""
    return _locks_by_key.setdefault(key, threading.Lock())


class locked_cached_property[ValueT]:  # noqa: N801 (named like functools.cached_property)
    """A `functools.cached_property` that computes once, with a lock per instance and attribute."""

    def __init__(self, compute: Callable[[Any], ValueT]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> ValueT:
        if instance is None:
            return self  # type: ignore[return-value]
        attributes = vars(instance)
        with attributes.setdefault(f"_{self._name}_lock", threading.Lock()):
            if self._name not in attributes:
                attributes[self._name] = self._compute(instance)
        return attributes[self._name]
