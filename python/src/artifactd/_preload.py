"""Loads libartifactd, if it is installed, so that the first Session need not wait for it.

The library starts on a thread of its own, so this adds little to `import artifactd`.
"""

import sys


def _load() -> bool:
    # A job that is here for a compiler's cache should not get the library's threads.
    if sys.modules.keys() & {"torch", "jax", "triton"}:
        return False
    try:
        import resource

        # Go ends the process if it cannot reserve address space, so only a Session may risk that.
        if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
            return False
        import artifactd_runtime._native  # noqa: F401
    except ImportError:  # artifactd.Session raises it again
        return False
    return True


preloaded = _load()
