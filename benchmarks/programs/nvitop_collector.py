"""nvitop's collector, on every GPU and process, each second. A line of input prints what it has."""

import json
import sys

from nvitop import Device, ResourceMetricCollector

collector = ResourceMetricCollector(Device.all(), root_pids={1}, interval=1.0)
with collector(tag="job"):
    sys.stdin.readline()
    print(json.dumps(collector.collect()), flush=True)
