"""A job whose many threads each work now and then. Usage: PROCESSES THREADS"""

import os
import random
import sys
import threading
import time

processes, threads = map(int, sys.argv[1:])
# Together they use about a tenth of a core.
PAUSE_S = processes * threads / 20


def work():
    while True:
        time.sleep(random.uniform(0, 2 * PAUSE_S))
        until = time.thread_time() + 0.005
        while time.thread_time() < until:
            pass


threading.stack_size(1 << 16)
is_parent = all(os.fork() for _ in range(processes - 1))
for _ in range(threads - 1):
    threading.Thread(target=work, daemon=True).start()
if is_parent:
    print(flush=True)
work()
