"""A clock that moves only when somebody sleeps."""


class FakeClock:
    def __init__(self, epoch_s=1_800_000_000.0):
        self._began_at = epoch_s
        self._elapsed_s = 0.0

    def time(self):
        return self._began_at + self._elapsed_s

    def monotonic(self):
        return self._elapsed_s

    def sleep(self, duration_s):
        self._elapsed_s += duration_s
