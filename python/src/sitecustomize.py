"""`artifactctl wrap` puts this module first on PYTHONPATH. It runs on any Python from 2.7 on."""

import os
import sys


def _run_hidden_module():
    # type: () -> None
    """Import the `sitecustomize` that Python would have found without this one.

    That module takes this one's place. If there is none, `site` ignores the ImportError.
    """
    folder = os.path.dirname(os.path.abspath(__file__))
    places = [(i, entry) for i, entry in enumerate(sys.path) if os.path.abspath(entry) == folder]
    if not places or __name__ != "sitecustomize":  # another `sitecustomize` is running this file
        return
    for place, _entry in reversed(places):
        del sys.path[place]
    _alive = sys.modules.pop(__name__, None)  # Python 2 clears a module that nothing refers to
    try:
        __import__(__name__)
    finally:
        sys.path.insert(*places[0])


if os.environ.get("ARTIFACT_ENABLE"):
    __import__("_artifactd_start")
_run_hidden_module()
