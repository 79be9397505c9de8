"""Turns what nvidia-smi printed at one moment into a recording in which that moment lasts."""

import re
from dataclasses import dataclass, field
from xml.etree import ElementTree

MIB = 1 << 20
PERIOD_S = 0.2
LENGTH_S = 120
# Each counter's heading in nvidia-smi, and its field from driver 580.82.
_COUNTERS = {"SW Power Capping": 74, "HW Thermal Slowdown": 270, "HW Power Braking": 271}
_ENGINES = {"Encoder": "Encoder", "Decoder": "Decoder", "JPEG": "Jpg", "OFA": "Ofa"}


@dataclass
class Moment:
    """Of a card or a slice. What nvidia-smi called N/A is None."""

    name: str
    total_mib: float
    used_mib: float
    reserved_mib: float
    answers: dict = field(default_factory=dict)
    util_pcts: tuple = (None, None)
    counter_rates: dict = field(default_factory=dict)  # by field, in ns a second
    slices: list = field(default_factory=list)


def from_xml(file):
    log = ElementTree.parse(file).getroot()
    cards = []
    for gpu in log.findall("gpu"):

        def number(path, gpu=gpu):
            return _number(gpu.findtext(path))

        memory = (number(f"fb_memory_usage/{part}") for part in ("total", "used", "reserved"))
        card = Moment(gpu.findtext("product_name"), *memory)
        card.util_pcts = number("utilization/gpu_util"), number("utilization/memory_util")
        card.answers = _answers(
            gpu.findtext("persistence_mode"),
            number("gpu_power_readings/instant_power_draw"),
            number("gpu_power_readings/current_power_limit"),
            number("temperature/gpu_temp"),
            [],
        )
        # Those that share the CPU's page tables are NUMA nodes.
        if gpu.findtext("addressing_mode") == "ATS":
            card.answers["GetNumaNodeId"] = [2]
        cards.append(card)
    return _recording(log.findtext("driver_version"), cards)


def from_capture(file, state):
    """`state` is idle or load. The counters grow as they did from the one to the other."""
    logs = {each: _query_log(file.read_text(), each) for each in ("idle", "load")}
    gpus = {each: next(v for k, v in log if k.startswith("GPU 0")) for each, log in logs.items()}
    gpu = dict(gpus[state])
    memory, load, power = (
        dict(gpu[heading]) for heading in ("FB Memory Usage", "Utilization", "GPU Power Readings")
    )
    sizes_mib = (_number(memory[part]) for part in ("Total", "Used", "Reserved"))
    card = Moment(gpu["Product Name"], *sizes_mib)
    card.util_pcts = _number(load["GPU"]), _number(load["Memory"])
    processes = _processes(gpu["Processes"])
    card.answers = _answers(
        gpu["Persistence Mode"],
        _number(power["Instantaneous Power Draw"]),
        _number(power["Current Power Limit"]),
        _number(dict(gpu["Temperature"])["GPU Current Temp"]),
        [mib for _, mib in processes],
    )
    for heading, call in _ENGINES.items():
        if (pct := _number(load[heading])) is not None:
            card.answers[f"Get{call}Utilization"] = [pct, PERIOD_S * 1e6]
    before, after = (dict(dict(gpus[each])["Clocks Event Reasons Counters"]) for each in gpus)
    seconds = [_seconds_of_day(dict(log)["Timestamp"]) for log in logs.values()]
    for heading, number in _COUNTERS.items():
        grown_ns = 1000 * (_number(after[heading]) - _number(before[heading]))
        card.counter_rates[number] = grown_ns / (seconds[1] - seconds[0])
    card.slices = [_slice(card, dict(v), processes) for k, v in gpus[state] if k == "MIG Device"]
    card.answers["GetMaxMigDeviceCount"] = [7 * bool(card.slices)]
    return _recording(dict(logs[state])["Driver Version"], [card])


def _slice(card, device, processes):
    memory, instance = dict(device["Shared FB Memory Usage"]), int(device["GPU Instance ID"])
    sizes_mib = (_number(memory[part]) for part in ("Total", "Used", "Reserved"))
    piece = Moment(f"{card.name} MIG", *sizes_mib)
    # A seventh of the card has 16 to 20 SMs.
    sevenths = int(dict(dict(device["Device Attributes"])["Shared"])["Multiprocessor count"]) // 16
    own_mib = [mib for of_instance, mib in processes if of_instance == str(instance)]
    piece.answers = {
        "GetGpuInstanceId": [instance],
        "GetComputeInstanceId": [int(device["Compute Instance ID"])],
        "GetAttributes": [sevenths, sevenths],
        "GetComputeRunningProcesses": _listed(own_mib),
    }
    return piece


def _answers(persistence, power_w, limit_w, temp_c, processes_mib):
    return {
        "GetPersistenceMode": [int(persistence == "Enabled")],
        "GetPowerUsage": [round(1000 * power_w)],
        "GetEnforcedPowerLimit": [round(1000 * limit_w)],
        "GetTemperature": [temp_c],
        "GetCurrentClocksThrottleReasons": [0],
        "GetComputeRunningProcesses": _listed(processes_mib),
    }


def _listed(sizes_mib):
    return [n for number, mib in enumerate(sizes_mib, 1) for n in (number, mib * MIB)]


def _processes(section):
    """Each one's GPU instance and MiB."""
    text = repr(section)
    instances = re.findall(r"'GPU instance ID', '([^']*)'", text)
    sizes_mib = map(int, re.findall(r"'Used GPU Memory', '(\d+) MiB'", text))
    return list(zip(instances, sizes_mib, strict=True))


def _query_log(text, state):
    """The output of `nvidia-smi -q` as pairs, of which a section's value is a list of pairs."""
    log = (
        text.partition(f"# {state} :: query (-q)")[2].partition("NVSMI LOG")[2].partition("\n#")[0]
    )
    top = []
    open_sections = [(-1, top)]
    for line in filter(str.strip, log.splitlines()[1:]):
        depth = len(line) - len(line.lstrip())
        while open_sections[-1][0] >= depth:
            open_sections.pop()
        name, colon, value = (part.strip() for part in line.partition(" : "))
        open_sections[-1][1].append((name, value if colon else []))
        if not colon:
            open_sections.append((depth, open_sections[-1][1][-1][1]))
    return top


def _seconds_of_day(timestamp):
    hours, minutes, seconds = map(int, re.search(r"(\d+):(\d+):(\d+)", timestamp).groups())
    return (hours * 60 + minutes) * 60 + seconds


def _number(text):
    found = re.match(r"[\d.]+", text or "")
    return float(found[0]) if found else None


def _recording(driver_version, cards):
    devices = []
    for index, card in enumerate(cards):
        devices.append(_device(index, None, card))
        devices += [_device(index, slot, piece) for slot, piece in enumerate(card.slices)]
    return recording_of(driver_version, devices)


def _device(index, slot, moment):
    sizes = [mib * MIB for mib in (moment.total_mib, moment.used_mib, moment.reserved_mib)]
    answers = moment.answers | {"GetHandle": [], "GetMemoryInfo_v2": sizes}
    calls = [call_of(name, 0, answer) for name, answer in answers.items()]
    for number, rate in moment.counter_rates.items():
        name = f"GetFieldValues:{number}"
        calls += [call_of(name, at_s, [rate * at_s]) for at_s in (0, LENGTH_S)]
    if moment.util_pcts[0] is not None:
        calls.append(call_of("GetUtilizationRates", 0, list(moment.util_pcts)))
        for kind, pct in enumerate(moment.util_pcts, 1):
            times_s = [n * PERIOD_S for n in range(-10, round(LENGTH_S / PERIOD_S))]
            calls.append(ring_of(kind, [(at_s, pct) for at_s in times_s]))
    return {"card": index, "slice": slot, "name": moment.name, "calls": calls}


def recording_of(driver_version, devices):
    head = {"schema": 1, "vendor": "NVIDIA", "driver_version": driver_version, "start_s": 0}
    return head | {"devices": devices}


def call_of(name, at_s, answer):
    return {"call": name, "at_s": at_s, "took_us": 0, "status": 0, "answer": answer}


def ring_of(kind, samples):
    """One fetch of them all, at the last one's time. Their stamps count from an hour before."""
    answer = [n for at_s, pct in samples for n in (round((3600 + at_s) * 1e6), pct)]
    return call_of(f"GetSamples:{kind}", samples[-1][0], answer)
