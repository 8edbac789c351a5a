"""Findings sent to an OTLP receiver and to a webhook, both on loopback."""

import http.server
import json
import socket
import subprocess
import threading
import time

import pytest

from agents import get, metric
from harness import from_conda, wait_until

DECODE = """
import sys
from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
request = ExportLogsServiceRequest.FromString(sys.stdin.buffer.read())
size = request.ByteSize()
request.DiscardUnknownFields()
assert request.ByteSize() == size
print(json_format.MessageToJson(request))
"""


@pytest.fixture
def receiver():
    """Answers with `statuses` in turn, and then with 200."""
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.body, self.time = self.rfile.read(int(self.headers["Content-Length"])), time.monotonic()
            server.requests.append(self)
            self.send_response(server.statuses.pop(0) if server.statuses else 200)
            self.send_header("Retry-After", "2")
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.statuses, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def attributes(owner):
    return {pair["key"]: next(iter(pair["value"].values())) for pair in owner["attributes"]}


def test_otlp_bodies_decode_against_the_schema(watch, heap_bugs, receiver):
    agent = watch("--otlp", receiver.url, env={"OTEL_EXPORTER_OTLP_HEADERS": "api-key=a%20b, team=ml", "no_proxy": "*"})
    agent.launch(heap_bugs(), "twice")
    finding = agent.await_finding("allocator-abort")
    wait_until(lambda: metric(agent.port, "sent_findings_total") == 1, "the request")
    request, = receiver.requests
    assert (request.path, request.headers["Content-Type"], request.headers["api-key"]) == ("/v1/logs", "application/x-protobuf", "a b")
    logs, = json.loads(subprocess.check_output([from_conda("readers") / "bin/python", "-c", DECODE], input=request.body))["resourceLogs"]
    record, = logs["scopeLogs"][0]["logRecords"]
    assert {"host.name": finding["host"], "process.pid": str(finding["pid"]), "service.name": "heapwarden"}.items() <= attributes(logs["resource"]).items()
    assert (record["severityNumber"], record["body"]["stringValue"]) == ("SEVERITY_NUMBER_ERROR", finding["message"])
    assert int(record["timeUnixNano"]) / 1e9 == pytest.approx(time.time(), abs=600)
    assert json.loads(attributes(record)["heapwarden.finding"]) == finding and "\ndrop at " in attributes(record)["exception.stacktrace"]


def test_a_webhook_is_tried_again_only_where_that_can_help(watch, heap_bugs, receiver):
    receiver.statuses += [429, 200, 400]
    agent = watch("--webhook", f"{receiver.url}/hook", env={"no_proxy": "*"})
    for scenario in ("twice", "interior"):
        agent.launch(heap_bugs(), scenario).wait()
    wait_until(lambda: metric(agent.port, "unsent_findings_total") == 1, "the refusal")
    first, again, second = receiver.requests
    assert again.time - first.time >= 2 and first.body == again.body and metric(agent.port, "sent_findings_total") == 1
    assert [json.loads(request.body) for request in (again, second)] == agent.report().findings


def test_a_receiver_that_never_answers_delays_nothing(watch, heap_bugs):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        agent = watch("--otlp", url, "--webhook", url, "--escalations", "0", env={"no_proxy": "*"})
        for count, scenario in enumerate(("twice", "interior"), 1):
            agent.launch(heap_bugs(), scenario)
            wait_until(lambda: len(agent.report().findings) == count, "the finding")
        assert get(agent.port, "/healthz") == b"ok\n" and metric(agent.port, "sent_findings_total") == 0 and agent.interrupt() == 0
