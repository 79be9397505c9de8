"""A whole vendor, which test_new_vendor.py copies into the product as devices/toy/vendor.py."""

from gpu_metrics.devices.device_files import minors_of
from gpu_metrics.devices.gpu import Reading, Span
from gpu_metrics.devices.meter import GpuIdentity, GpuNow, LiveFigures
from gpu_metrics.devices.vendor import FoundGpu, Vendor

UTIL_PCT = {"TOY-zero": 25, "TOY-full": 75}
# The device files of its two GPUs are /dev/zero and /dev/full.
MAJOR, UUID_OF_MINOR = 1, {5: "TOY-zero", 7: "TOY-full"}


class ToyReader:
    name, mig_fraction, fault, needs_polling, rejected_readings = "Toy 1", None, None, False, 0
    is_memory_the_hosts = may_show_false_load = False

    def __init__(self, uuid):
        self.util_pct, self.last_s, self.problems, self.caveats = UTIL_PCT[uuid], None, {}, {}

    def read(self, now_s, *, is_full):
        since_s, self.last_s = self.last_s, now_s
        spans = [] if since_s is None else [Span(now_s, now_s - since_s, self.util_pct)]
        return Reading({"util_pct": spans}, {}, {})

    def steppers(self):
        return []

    def processes(self):
        return None

    def activity_by_pid(self):
        return None

    def close(self):
        pass


class ToyMeter:
    def __init__(self, index, uuid):
        self.identity = GpuIdentity(index, "Toy", uuid, "Toy 1")

    def read(self, now_s, *, with_processes):
        return GpuNow(self.identity, LiveFigures(util_pct=UTIL_PCT[self.identity.uuid]))


class Toy(Vendor):
    name, article, driver_remedy, kubernetes_domain = "Toy", "a", "Wind it up.", "toy.example"
    visibility_variables = ("TOY_GPUS",)

    def open_reader(self, uuid):
        return ToyReader(uuid)

    def list_gpus(self):
        return [FoundGpu(uuid, "Toy 1") for uuid in UTIL_PCT]

    def visible_uuids(self, gpus, environ):
        return [list(UTIL_PCT)[int(number)] for number in environ.get("TOY_GPUS", "0,1").split(",")]

    def uuids_behind(self, files):
        return [UUID_OF_MINOR.get(minor) for minor in minors_of(files, MAJOR)] or None

    def start_meters(self, timeout_s):
        return [ToyMeter(*pair) for pair in enumerate(UTIL_PCT)]


VENDOR = Toy()
