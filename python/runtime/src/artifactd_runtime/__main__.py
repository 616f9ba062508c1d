"""Prints the flags with which a C compiler finds artifactd.h and libartifactd.so."""

from artifactd_runtime import get_include, get_library_dir

print(f"-I{get_include()} -L{get_library_dir()} -Wl,-rpath,{get_library_dir()} -lartifactd")
