"""Metrics, logs and traces."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from opentelemetry import propagate, trace
from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import CounterMetricFamily
from pythonjsonlogger.json import JsonFormatter

from ekphra.schema.results import Result
from ekphra.vlm.usage import Usage

RESULTS = Counter("ekphra_results", "Results given, by error code or ok", ["transport", "outcome"])
REQUEST_SECONDS = Histogram("ekphra_request_seconds", "From a call's arrival to its result", ["transport"])
STAGE_SECONDS = Histogram(
    "ekphra_stage_seconds", "One batch in one stage", ["stage"], buckets=[0.001 * 2**power for power in range(14)]
)
STAGE_ITEMS = Counter("ekphra_stage_items", "Items through a stage", ["stage"])
QUEUE_ITEMS = Gauge("ekphra_queue_items", "Items waiting for a thread")
KAFKA_LAG = Gauge("ekphra_kafka_lag_records", "Records that a group has yet to finish", ["group", "topic", "partition"])
KAFKA_OLDEST = Gauge(
    "ekphra_kafka_oldest_seconds", "How long the oldest unfinished record has been in hand", ["topic", "partition"]
)
KAFKA_PAUSED = Gauge("ekphra_kafka_paused", "1 while a worker waits for the next stage to catch up", ["group"])
DEAD_LETTERS = Counter("ekphra_kafka_dead_letters", "Records set aside", ["code"])
RAY_REPLICAS = Gauge("ekphra_ray_replicas", "Running Ray Serve replicas", ["stage"])
UNREADY = Gauge("ekphra_unready", "1 while the process isn't ready, for this cause", ["cause"])
PARKED = Counter("ekphra_kafka_parked", "Records put on the retry topic")
SUPERSEDED = Counter("ekphra_kafka_superseded", "Late results left off a compacted topic, which has a newer one")
CLEANUP_FAILING = Gauge("ekphra_kafka_cleanup_failing", "1 while finished records can't be deleted", ["topic"])
WAITS = Counter("ekphra_waits", "Attempts that failed and will be made again", ["cause"])

tracer = trace.get_tracer("ekphra")


class Tokens:
    """The larger model keeps its own count, which this reads."""

    usage = Usage()

    def collect(self) -> Iterator[CounterMetricFamily]:
        metric = CounterMetricFamily("ekphra_tokens", "Tokens that the larger model has used", labels=["kind"])
        metric.add_metric(["input"], self.usage.input_tokens)
        metric.add_metric(["output"], self.usage.output_tokens)
        yield metric


REGISTRY.register(TOKENS := Tokens())


def count(transport: str, result: Result) -> Result:
    RESULTS.labels(transport, result.error.code if result.error else "ok").inc()
    return result


@contextmanager
def span(name: str, carrier: Mapping[str, str], kind: trace.SpanKind = trace.SpanKind.SERVER) -> Iterator[trace.Span]:
    """Continue the trace that a call's or a record's headers name."""
    with tracer.start_as_current_span(name, propagate.extract(carrier), kind) as current:
        yield current


def trace_headers() -> dict[str, str]:
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    return carrier


def start_telemetry(service: str) -> None:
    """Log JSON lines, and export traces if OpenTelemetry's own variables name a collector."""
    names = {"asctime": "time", "levelname": "level", "name": "logger"}
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter([*names, "message"], rename_fields=names))
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    if os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        os.environ.setdefault("OTEL_SERVICE_NAME", service)
        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(provider)
