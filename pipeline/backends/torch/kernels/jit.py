"""numba's compiler, with its results kept on disk wherever that is possible."""

from collections.abc import Callable
from typing import Any

import numba


def _can_cache() -> bool:
    """Whether numba can write to NUMBA_CACHE_DIR, the source's folder or the user's cache folder."""
    try:
        numba.njit(cache=True)(_can_cache)
    except RuntimeError:  # as in a read-only container
        return False
    return True


CACHE = _can_cache()
kernel: Callable[..., Any] = numba.njit(cache=CACHE, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})
