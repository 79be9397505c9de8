"""In the guest: runs each command that comes on the second serial line, and answers in JSON."""

import json
import os
import subprocess
import tempfile
import tty

port = os.open("/dev/ttyS1", os.O_RDWR | os.O_NOCTTY)
tty.setraw(port)
with open(port) as commands, open(os.dup(port), "w", buffering=1) as answers:
    print("ready", file=answers)
    for line in commands:
        # Files, not pipes, which a daemon that the command starts would keep open.
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            done = subprocess.run(json.loads(line), stdout=stdout, stderr=stderr)
            texts = [os.fsdecode(os.pread(file.fileno(), 1 << 20, 0)) for file in (stdout, stderr)]
        print(json.dumps([done.returncode, *texts]), file=answers)
