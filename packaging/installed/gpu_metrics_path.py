"""Ties a process, as it starts, to the copy of the code that libexec/activate made last."""

import os
import sys

_current = os.path.join(sys.prefix, "current")
if os.path.isdir(_current):
    # Not by the link, which an upgrade may move before this process imports its last module.
    sys.path.append(os.path.realpath(_current))
else:
    # The package was unpacked without its scripts. Its folders must stay as they came.
    sys.dont_write_bytecode = True
    sys.path.append(os.path.join(sys.prefix, "packaged"))
