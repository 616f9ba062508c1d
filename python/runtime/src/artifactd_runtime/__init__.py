"""The native part of `artifactd.Session`, and where a C program finds libartifactd."""

import os

__all__ = ["get_include", "get_library_dir"]


def get_include() -> str:
    """Return the folder of artifactd.h."""
    return os.path.join(os.path.dirname(__file__), "include")


def get_library_dir() -> str:
    """Return the folder of libartifactd.so."""
    return os.path.join(os.path.dirname(__file__), "lib")
