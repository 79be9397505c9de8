"""The sink `otel`: OTLP over HTTP.

The SDK's batching exports in the background and drops what fails, so its exporters are called
directly.
"""

import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from logging.handlers import BufferingHandler
from typing import Any

import requests
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.logs import SeverityNumber
from opentelemetry.sdk.logs import LoggerProvider, LogRecordLimits
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import export as metrics
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from requests.utils import urldefragauth

from gpu_metrics import __version__
from gpu_metrics.base.errors import Failure
from gpu_metrics.collectors.api import Fatal, Payload
from gpu_metrics.collectors.sinks.otlp_answers import check_answer, session_for

_NAME = "gpu-metrics"
# By default the SDK keeps 128 attributes of a record, and drops the rest.
_NO_LIMIT = 1 << 30

Points = dict[str, list[metrics.NumberDataPoint]]


class OtelSink:
    def __init__(
        self,
        otel_endpoint: str | None = None,
        otel_timeout: float | None = None,
        log_resource_attributes: dict[str, Any] | None = None,
        metric_resource_attributes: dict[str, Any] | None = None,
    ) -> None:
        self._endpoint = otel_endpoint or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
        if not str(self._endpoint).startswith(("http://", "https://")):
            raise ValueError("The sink otel needs -o otel_endpoint=http://HOST:PORT.")
        if otel_timeout is not None and not (
            isinstance(otel_timeout, int | float) and otel_timeout > 0
        ):
            raise ValueError("otel_timeout is a number of seconds.")
        self._cause = "the export failed"
        self._complaints = BufferingHandler(_NO_LIMIT)
        logging.getLogger("opentelemetry").addHandler(self._complaints)
        base = str(self._endpoint).rstrip("/")
        self._answers: list[requests.Response] = []

        def options(signal: str) -> dict[str, Any]:
            return {
                "endpoint": f"{base}/v1/{signal}",
                "timeout": otel_timeout,
                "session": session_for(signal, self._answers),
                "max_request_size": 0,  # the receiver says what is too large
            }

        self._logs = OTLPLogExporter(**options("logs"))
        self._metrics = OTLPMetricExporter(**options("metrics"))
        self._metric_resource = _resource(metric_resource_attributes)
        provider = LoggerProvider(
            _resource(log_resource_attributes),
            shutdown_on_exit=False,
            log_record_limits=LogRecordLimits(max_log_record_attributes=_NO_LIMIT),
        )
        self._made: Any = InMemoryLogRecordExporter()
        provider.add_log_record_processor(SimpleLogRecordProcessor(self._made))
        self._logger = provider.get_logger(_NAME, __version__)

    def write(self, records: Sequence[Payload]) -> None:
        self._complaints.flush()
        self._answers.clear()
        now_ns, is_metric = time.time_ns(), records[0].is_metric
        result: Any
        if is_metric:
            points = _points(records, now_ns)
            item_count = sum(map(len, points.values()))
            result = self._metrics.export(self._as_gauges(points))
        else:
            item_count = len(records)
            result = self._logs.export(self._as_logs(records, now_ns))
        if self._answers:
            check_answer(self._answers[-1], item_count, is_metric=is_metric)
        if result.name != "SUCCESS":
            # The SDK does not repeat a complaint, so without a new one the last still holds.
            for complaint in self._complaints.buffer[:1]:
                self._cause = complaint.getMessage()
            raise Failure(f"{urldefragauth(str(self._endpoint))}: {self._cause}")

    def _as_logs(self, records: Sequence[Payload], now_ns: int) -> Any:
        self._made.clear()
        for record in records:
            at_ns = _time_ns(record, now_ns)
            self._logger.emit(
                timestamp=at_ns,
                severity_number=SeverityNumber.INFO,
                severity_text="INFO",
                body="",
                attributes={"time": at_ns // 10**9, **dict(_flattened(record.as_dict()))},
            )
        if len(made := self._made.get_finished_logs()) != len(records):
            raise Fatal("OpenTelemetry drops the records: is OTEL_SDK_DISABLED set?")
        return made

    def _as_gauges(self, points: Points) -> metrics.MetricsData:
        gauges = [metrics.Metric(name, "", "", metrics.Gauge(of)) for name, of in points.items()]
        scope = metrics.ScopeMetrics(InstrumentationScope(_NAME, __version__), gauges, "")
        return metrics.MetricsData([metrics.ResourceMetrics(self._metric_resource, [scope], "")])


def _time_ns(record: Payload, now_ns: int) -> int:
    return int((record.first_tried_s() or 0) * 10**9) or now_ns


def _points(records: Sequence[Payload], now_ns: int) -> Points:
    points = defaultdict(list)
    for record in records:
        labels, at_ns = record.label_names(), _time_ns(record, now_ns)
        values = dict(_flattened(record.as_dict()))
        attributes = {
            name: value
            for name, value in values.items()
            if name in labels or isinstance(value, str | bool)
        }
        for name in values.keys() - attributes.keys():
            points[name].append(metrics.NumberDataPoint(attributes, 0, at_ns, values[name]))
    return points


def _resource(attributes: dict[str, Any] | None) -> Resource:
    if not isinstance(attributes, dict | None):
        raise ValueError("Resource attributes are given as -o log_resource_attributes.KEY=VALUE.")
    service = {"service.name": os.environ.get("OTEL_SERVICE_NAME", _NAME)}
    return Resource.create(service | dict(_flattened(attributes or {})))


def _flattened(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """With dots between keys and indexes, and without nulls."""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(item, f"{path}.{key}" if path else str(key))
    elif isinstance(value, int) and value >= 1 << 63:
        # Slurm's "none" in 64 bits. OTLP's integers are signed, and the SDK would drop it.
        yield path, float(value)
    elif value is not None:
        yield path, value
