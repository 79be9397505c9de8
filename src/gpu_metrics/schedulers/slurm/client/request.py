"""What a job asked for, as options of sbatch, from the controller's row and its submit line."""

import re

from gpu_metrics.model.slurm_options import LONG_NAMES
from gpu_metrics.model.summary import Request
from gpu_metrics.schedulers.slurm.client import fields

_GPU_FIELDS = {
    "tres-per-job": "--gpus",
    "tres-per-task": "--gpus-per-task",
    "tres-per-socket": "--gpus-per-socket",
    "cpus-per-tres": "--cpus-per-gpu",
    "mem-per-tres": "--mem-per-gpu",
}
_COUNT_FIELDS = {
    "NumTasks": "--ntasks",
    "NTPerNode": "--ntasks-per-node",
    "cpus-per-task": "--cpus-per-task",
}
REQUEST_FIELDS = (
    *("tres-per-node", *_GPU_FIELDS, *_COUNT_FIELDS),
    *("ReqNodes", "MinMemory", "OverSubscribe", "BatchFlag"),
)
# The usual ones that take no value, and so may come just before the script.
_FLAGS = (
    *("--parsable", "--exclusive", "--requeue", "--no-requeue", "--gpu-metrics", "--hold"),
    *("--wait", "--quiet", "--verbose", "--no-kill", "-H", "-W", "-Q", "-v", "-k"),
)


def request_of(printed: dict[str, str]) -> Request:
    """The controller has --gpus-per-node as --gres."""
    options = {"--gres": ",".join(gres_items(printed["tres-per-node"]))}
    for field, option in _GPU_FIELDS.items():
        gpus = (item for item in gres_items(printed[field]) if item.startswith("gpu:"))
        options[option] = ",".join(item.removeprefix("gpu:") for item in gpus)
    for field, option in _COUNT_FIELDS.items():
        options[option] = str(fields.count(printed[field]) or "")
    options["--nodelist"] = printed["ReqNodes"].removeprefix("(null)")
    for option in ("--cpus-per-gpu", "--mem-per-gpu"):
        options[option] = options[option] if options[option].isdecimal() else ""
    if options["--cpus-per-gpu"]:
        del options["--cpus-per-task"]
    if not options["--mem-per-gpu"]:
        options |= _memory(printed)
    options = {option: value for option, value in options.items() if value}
    if printed["OverSubscribe"] == "NO":
        options["--exclusive"] = ""
    return Request(options=options, is_script=printed["BatchFlag"] != "0", on_command_line=[])


def with_submit_line(request: Request, submit_line: str) -> Request:
    typed, options = _options_typed(submit_line), dict(request["options"])
    items = options.get("--gres", "").split(",")
    if "--gpus-per-node" in typed and "--gres" not in typed:
        gpus = [item.removeprefix("gpu:") for item in items if item.startswith("gpu:")]
        others = [item for item in items if not item.startswith("gpu:")]
        if gpus:
            options |= {"--gpus-per-node": ",".join(gpus), "--gres": ",".join(others)}
            if not others:
                del options["--gres"]
    # With one CPU on each node, the controller's row does not tell the two apart.
    if "--mem-per-cpu" in typed and "--mem" in options:
        options["--mem-per-cpu"] = options.pop("--mem")
    is_script = request["is_script"] and "--wrap" not in typed
    return Request(options=options, is_script=is_script, on_command_line=typed)


def gres_items(text: str) -> list[str]:
    """From `gres:gpu:a100:2` or `gres/gpu=2`. Of two for the same GPUs, the last holds."""
    counts = {}
    for item in re.findall(r"(?:^|,)gres[:/]([^,]+)", text):
        found = re.fullmatch(r"(.*?)(?:[:=](\d+[KMGTPkmgtp]?))?", item)
        if found:
            counts[found[1]] = found[2] or "1"
    return [f"{name}:{count}" for name, count in counts.items()]


def _memory(printed: dict[str, str]) -> dict[str, str]:
    """squeue does not say whether it is for each node or each CPU, but the job's total does."""
    tres = fields.tres(printed["tres-alloc"])
    asked_mib, all_mib = fields.whole_mib(printed["MinMemory"]), fields.mib(tres.get("mem", ""))
    if not asked_mib:
        return {"--mem": "0"} if all_mib else {}
    nodes, cpus = (fields.count(tres.get(name, "")) or 1 for name in ("node", "cpu"))
    multiples = {"--mem": nodes, "--mem-per-cpu": cpus}
    nearest = min(multiples, key=lambda way: abs(asked_mib * multiples[way] - (all_mib or 0)))
    return {nearest: f"{asked_mib}M"}


def _options_typed(submit_line: str) -> list[str]:
    """Only their names. The line has lost its quotes, so this stops at the first stray word."""
    names, awaits_value = [], False
    for word in submit_line.split()[1:]:
        if found := re.match(r"--[\w-]+|-\w", word):
            names.append(LONG_NAMES.get(found[0], found[0]))
            awaits_value = word == found[0] and word not in _FLAGS
            if found[0] == "--wrap":
                break
        elif awaits_value:
            awaits_value = False
        else:
            break
    return list(dict.fromkeys(names))
