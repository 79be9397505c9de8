"""The C library, for the calls that Python lacks."""

import ctypes

libc = ctypes.CDLL(None, use_errno=True)
