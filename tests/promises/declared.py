"""Run by either installation: prints the names that its code declares, as JSON."""

import dataclasses
import inspect
import json
import typing

import click

from gpu_metrics.cli.main import commands
from gpu_metrics.collectors import api
from gpu_metrics.model.summary import JobSummary

DOCUMENTED = ("collector", "Context", "Payload", "label", "ResumePoint", "Failure", "Sink")


def usages(command, words):
    yield words
    for parameter in command.params:
        is_option = isinstance(parameter, click.Option)
        for name in [*parameter.opts, *parameter.secondary_opts] if is_option else ["ARGUMENT"]:
            yield f"{words} {name}"
            for choice in getattr(parameter.type, "choices", ()):
                yield f"{words} {name}={choice}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from usages(command.get_command(context, name), f"{words} {name}")


def fields(kind, path):
    """Also those that only some jobs fill in, such as a step's."""
    if typing.is_typeddict(kind):
        for name, inner in typing.get_type_hints(kind).items():
            yield f"{path}{name}"
            yield from fields(inner, f"{path}{name}.")
    for inner in typing.get_args(kind):
        yield from fields(inner, path)


def api_names():
    for name in DOCUMENTED:
        if not hasattr(api, name):
            continue
        yield name
        found = getattr(api, name)
        if inspect.isfunction(found):
            yield from (f"{name}({word})" for word in inspect.signature(found).parameters)
    promised = {
        api.Context: ("cluster", "interval_s", "derived_cluster", "report"),
        api.Payload: ("as_dict", "as_json", "is_metric"),
        api.ResumePoint: ("save",),
        api.Sink: ("write",),
    }
    for kind, members in promised.items():
        own = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        present = {*dir(kind), *(field.name for field in own)}
        yield from (f"{kind.__name__}.{member}" for member in members if member in present)


print(
    json.dumps(
        {
            "commands and flags": list(usages(commands, "gpu-metrics")),
            "summary's declared fields": list(fields(JobSummary, "")),
            "collectors.api": list(api_names()),
        }
    )
)
