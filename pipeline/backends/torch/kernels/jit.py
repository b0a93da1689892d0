"""numba's compiler, with its results kept on disk wherever that is possible."""

from collections.abc import Callable
from typing import Any

import numba


def _can_cache() -> bool:
    """numba tries NUMBA_CACHE_DIR, the source's folder and the user's cache. A read-only container has none of them."""
    try:
        numba.njit(cache=True)(_can_cache)
    except RuntimeError:
        return False
    return True


CACHE = _can_cache()
kernel: Callable[..., Any] = numba.njit(cache=CACHE, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})
