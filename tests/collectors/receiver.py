"""An OTLP receiver on loopback, which decodes with OpenTelemetry's own protobuf classes."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest


def attributes_of(message):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in message.attributes}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status, headers, answer = self.server.answer_to(body)
        if status == 200:
            {"/v1/logs": self._logs, "/v1/metrics": self._metrics}[self.path](body)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(answer)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    def _logs(self, body):
        (batch,) = ExportLogsServiceRequest.FromString(body).resource_logs
        self.server.resources["logs"] = attributes_of(batch.resource)
        self.server.logs += map(attributes_of, batch.scope_logs[0].log_records)

    def _metrics(self, body):
        (batch,) = ExportMetricsServiceRequest.FromString(body).resource_metrics
        self.server.resources["metrics"] = attributes_of(batch.resource)
        for metric in batch.scope_metrics[0].metrics:
            self.server.gauges.setdefault(metric.name, []).extend(
                (attributes_of(point), getattr(point, point.WhichOneof("value")))
                for point in metric.gauge.data_points
            )
            self.server.gauge_times_ns += (p.time_unix_nano for p in metric.gauge.data_points)

    def log_message(self, *_):
        pass


class Receiver(HTTPServer):
    """It answers with `statuses` first, and then with 200."""

    def __init__(self, *statuses):
        super().__init__(("127.0.0.1", 0), Handler)
        self.statuses, self.logs, self.gauges, self.resources = list(statuses), [], {}, {}
        self.gauge_times_ns, self.url = [], f"http://127.0.0.1:{self.server_port}"
        self.options = ("--sink=otel", "-o", f"otel_endpoint={self.url}")
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def answer_to(self, _request):
        """The status, the headers and the body."""
        return self.statuses.pop(0) if self.statuses else 200, {}, b""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
