"""What a receiver of OTLP over HTTP has answered.

The SDK takes a redirect for success, and does not read an answer's body.
"""

import os
from contextlib import suppress
from importlib.metadata import entry_points
from typing import Any

import requests
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceResponse,
)
from requests.utils import urldefragauth

from gpu_metrics.base.errors import Failure
from gpu_metrics.collectors.api import PartlyRefused, Refused

# Bad data, too large, and unprocessable. Any other status says nothing about the records.
_ABOUT_THE_CONTENT = (400, 413, 422)
_MAX_REASON_CHARS = 300


def session_for(signal: str, answers: list[requests.Response]) -> requests.Session:
    """It adds each answer to `answers`. The SDK seeks no credential provider once given this."""
    variable = "OTEL_PYTHON_EXPORTER_OTLP_HTTP_{}CREDENTIAL_PROVIDER".format
    session = requests.Session()
    if name := os.environ.get(variable("")) or os.environ.get(variable(f"{signal.upper()}_")):
        providers = entry_points(group="opentelemetry_otlp_credential_provider")
        if name not in providers.names:
            raise ValueError(f"OpenTelemetry's credential provider {name} is not installed.")
        session = providers[name].load()()
    session.hooks["response"].append(lambda answer, **_: answers.append(answer))
    return session


def check_answer(answer: requests.Response, item_count: int, *, is_metric: bool) -> None:
    """Raises unless the receiver took all of the request's log records or data points."""
    # Without the password that an address may hold.
    url = urldefragauth(answer.url)
    said = f"{url} answered {answer.status_code} {answer.reason}".rstrip()
    if answer.is_redirect:
        place = answer.headers["Location"][:_MAX_REASON_CHARS]
        raise Failure(f"{said}, to {place}; redirects are not followed")
    if not 200 <= answer.status_code < 300:
        kind = Refused if answer.status_code in _ABOUT_THE_CONTENT else Failure
        raise kind(_with_reason(said, _error_text(answer)))
    if "html" in _content_type(answer) and answer.content.lstrip().startswith(b"<"):
        raise Failure(f"{said} with a web page, so it is not a receiver of OTLP")
    if is_metric:
        partial = _decoded(answer, ExportMetricsServiceResponse()).partial_success
        rejected, items = partial.rejected_data_points, "data points"
    else:
        partial = _decoded(answer, ExportLogsServiceResponse()).partial_success
        rejected, items = partial.rejected_log_records, "log records"
    if rejected > 0:
        said = f"{url} rejected {rejected} of {item_count} {items}"
        kind = Refused if rejected >= item_count else PartlyRefused
        raise kind(_with_reason(said, partial.error_message))


def _content_type(answer: requests.Response) -> str:
    return answer.headers.get("Content-Type", "").lower()


def _decoded(answer: requests.Response, message: Any) -> Any:
    """Left empty by a body that is something else, such as OK."""
    with suppress(DecodeError, json_format.ParseError, UnicodeDecodeError):
        if "json" in _content_type(answer):
            json_format.Parse(answer.content, message, ignore_unknown_fields=True)
        else:
            message.ParseFromString(answer.content)
    return message


def _error_text(answer: requests.Response) -> str:
    if "protobuf" in _content_type(answer):
        return str(_decoded(answer, Status()).message)
    return "" if "html" in _content_type(answer) else answer.content.decode(errors="replace")


def _with_reason(said: str, reason: str) -> str:
    reason = " ".join(reason[:_MAX_REASON_CHARS].split())
    return f"{said}: {reason}" if reason else said
