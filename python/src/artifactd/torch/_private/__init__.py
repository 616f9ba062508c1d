"""Reading and rebuilding PyTorch's own objects, through its private API.

A new release of PyTorch is checked against this package and `_hooks`, and then added to
`_build.TESTED`.
"""
