"""Fails unless AMD's bindings have every function that is named on the command line."""

import sys

from rocm.bindings import hipblas

unknown = [name for name in sys.argv[1:] if not hasattr(hipblas, name)]
assert not unknown, unknown
