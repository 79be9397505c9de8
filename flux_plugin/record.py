"""Reads and writes job records through Flux's bindings, which only `flux python` has.

Each line of input is a JSON request, [NAME, ARGUMENT...]. Each gets one line of output:
{"result": ...} or {"error": ...}.
"""

import errno
import json
import re
import sys
from typing import Any, Callable, Dict, List, Optional

import flux
import flux.constants
import flux.job
import flux.kvs

FOLDER = "gpu_metrics"
AT_ONCE = 256
MAX_VALUE_BYTES = 4 << 20
MAX_PATH_BYTES = 4096
SHELL_TIMEOUT_S = 5


def attributes(handle: Any, names: List[str]) -> Dict[str, Optional[str]]:
    """Rank 0's, which are the same from wherever they are asked for."""
    requests = [handle.rpc("attr.get", {"name": name}, nodeid=0) for name in names]
    answers = map(_answer_if_any, requests)
    return {name: answer and answer["value"] for name, answer in zip(names, answers)}


def broker_pid(handle: Any) -> int:
    """This node's."""
    return int(handle.attr_get("broker.pid"))


def documents(handle: Any, job_ids: List[int]) -> List[Optional[Dict[str, Any]]]:
    """Each job's eventlog, jobspec and R. None for a job that is unknown or not the caller's."""
    keys = ["eventlog", "jobspec", "R"]
    found = _looked_up(handle, [(job_id, key) for job_id in job_ids for key in keys])
    jobs: List[Optional[Dict[str, Any]]] = []
    for eventlog, jobspec, resources in zip(*[iter(found)] * len(keys)):
        if eventlog is None or jobspec is None:
            jobs.append(None)
            continue
        job = {"eventlog": eventlog, "jobspec": json.loads(jobspec)}
        job["R"] = resources and {"execution": json.loads(resources)["execution"]}
        for bulky in ("environment", "files"):
            job["jobspec"].get("attributes", {}).get("system", {}).pop(bulky, None)
        jobs.append(job)
    return jobs


def listed(handle: Any, uids: Optional[List[int]], since: Optional[float]) -> List[Any]:
    """The jobs that run now, and with `since` those that ended after it."""
    constraint: Any = {"states": ["running"]}
    if since is not None:
        constraint = {"or": [constraint, {"t_inactive": [f">={max(since, 0):.3f}"]}]}
    return list(
        flux.job.job_list(
            handle,
            max_entries=0,
            attrs=["userid", "state", "t_submit", "annotations"],
            userid=flux.constants.FLUX_USERID_UNKNOWN,
            constraint={"and": [constraint, *([{"userid": uids}] if uids else [])]},
        ).get_jobs()
    )


def owner(handle: Any, job_id: int) -> Optional[int]:
    answer = _answer_if_any(flux.job.job_list_id(handle, job_id, ["userid"]))
    return answer and answer["job"]["userid"]  # type: ignore[no-any-return]


def put(handle: Any, name: str, value: str) -> None:
    """In the KVS namespace of the job that we are in, as is the next."""
    flux.kvs.put(handle, f"{FOLDER}.{name}", value.encode(), raw=True)
    flux.kvs.commit(handle)


def names(handle: Any) -> List[str]:
    return list(flux.kvs.get_dir(handle, FOLDER).keys())


def values(handle: Any, job_id: int, names: List[str]) -> List[Optional[str]]:
    found = _looked_up(handle, [(job_id, f"guest.{FOLDER}.{name}") for name in names])
    return [value if value and len(value) <= MAX_VALUE_BYTES else None for value in found]


def memo(handle: Any, job_id: int, pairs: Dict[str, Any]) -> None:
    handle.rpc("job-manager.memo", {"id": job_id, "memo": {FOLDER: pairs}}).get()


def paths(handle: Any, job_ids: List[int], name: str) -> List[Optional[str]]:
    """What each job has under that name, if it is an absolute path."""
    found = _looked_up(handle, [(job_id, f"guest.{FOLDER}.{name}") for job_id in job_ids])
    pattern = re.compile(rf"/[^\0]{{0,{MAX_PATH_BYTES}}}")
    return [value if value and pattern.fullmatch(value) else None for value in found]


def say(handle: Any, job_id: int, uid: int, line: str) -> None:
    """The leading job shell writes it in the job's output, as it does Flux's own warnings."""
    (eventlog,) = _looked_up(handle, [(job_id, "guest.exec.eventlog")])
    events = [json.loads(text) for text in (eventlog or "").split("\n") if text]
    shell = next((event["context"] for event in events if event["name"] == "shell.init"), None)
    # The job's owner can rewrite that log, but only she can have a service of such a name.
    if not (shell and re.fullmatch(rf"{uid}-shell-\w+", shell["service"])):
        raise OSError(errno.ENOENT, "the job's shell has not started")
    warning = {"type": "gpu-policy", "severity": 4, "shell_rank": 0, "message": line}
    request = handle.rpc(f"{shell['service']}.exception", warning, nodeid=shell["leader-rank"])
    request.wait_for(SHELL_TIMEOUT_S).get()


def kill(handle: Any, job_id: int, signal_number: int) -> None:
    flux.job.kill(handle, job_id, signal_number)


def cancel(handle: Any, job_id: int, note: str) -> None:
    flux.job.cancel(handle, job_id, note)


def _looked_up(handle: Any, wanted: List[Any]) -> List[Optional[str]]:
    """One key to a request, because a request fails whole if one is missing."""
    found = []
    for first in range(0, len(wanted), AT_ONCE):
        batch = wanted[first : first + AT_ONCE]
        requests = [
            handle.rpc("job-info.lookup", {"id": job_id, "keys": [key], "flags": _flags(key)})
            for job_id, key in batch
        ]
        answers = map(_answer_if_any, requests)
        found += [answer and answer[key] for (_, key), answer in zip(batch, answers)]
    return found


def _flags(key: str) -> int:
    """A job's queue and time limit can be changed after it was submitted."""
    return int(flux.constants.FLUX_JOB_LOOKUP_CURRENT) if key in ("jobspec", "R") else 0


def _answer_if_any(request: Any) -> Any:
    try:
        return request.get()
    except OSError as error:
        # The job's owner may have put a folder, a link or anything else under one of our names.
        if error.errno in (errno.ENOSYS, errno.EHOSTUNREACH, errno.ECONNRESET, errno.ETIMEDOUT):
            raise
        return None


def main() -> None:
    calls = (attributes, broker_pid, documents, listed, owner, put, names, values, memo)
    for_policy = (paths, say, kill, cancel)
    by_name: Dict[str, Callable[..., Any]] = {call.__name__: call for call in calls + for_policy}
    handle = None
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        answer: Dict[str, Any]
        try:
            handle = handle or flux.Flux()
            answer = {"result": by_name[name](handle, *arguments)}
        except Exception as error:
            answer = {"error": getattr(error, "strerror", None) or repr(error)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
