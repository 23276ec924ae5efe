"""What Prometheus and the log are told. Neither gets anything that a client wrote."""

import logging
import sys
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

log = logging.getLogger(__name__)
GONE = 499  # The status of a request whose client left early.
SECONDS = (0.005, 0.01, 0.02, 0.035, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120, 600)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.shown: Any = self.registry  # On Ray, those of all the replicas take its place.
        ProcessCollector(registry=self.registry)
        self.requests = self._counter("requests", "Requests that ended", "route", "status")
        self.spoken = self._counter("spoken_seconds", "Speech made", "model")
        self.heard = self._counter("heard_seconds", "Audio transcribed or aligned")
        self.jobs = self._counter("jobs", "Jobs that ended", "kind", "status")
        self.duration = self._histogram("request_seconds", "Time to a reply's end")
        self.first_byte = self._histogram("first_byte_seconds", "Time to a reply's start")
        self.active = self._gauge("active", "Requests, sockets and jobs in progress", "kind")
        self.loaded = self._gauge("model_bytes", "The weights of each loaded model", "model")
        self._gauge("slots", "Slots that streams hold").set_function(lambda: _reserved()[0])
        self._gauge("pages", "Pages that streams hold").set_function(lambda: _reserved()[1])

    def count(self, route: str, status: int, seconds: float) -> None:
        self.requests.labels(route, status).inc()
        self.duration.labels(route).observe(seconds)

    def _counter(self, name: str, about: str, *labels: str) -> Counter:
        return Counter(name, about, labels, "tonearm", registry=self.registry)

    def _gauge(self, name: str, about: str, *labels: str) -> Gauge:
        return Gauge(name, about, labels, "tonearm", registry=self.registry)

    def _histogram(self, name: str, about: str) -> Histogram:
        return Histogram(name, about, ["route"], "tonearm", registry=self.registry, buckets=SECONDS)


def log_request(id: str, method: str, route: str, status: int, seconds: float) -> None:
    log.info("%s %s %s %d %.0f ms", id, method, route, status, 1000 * seconds)


def _reserved() -> tuple[int, int]:
    # Importing the pools would import torch, which a server of Piper voices does without.
    reserved = getattr(sys.modules.get("tonearm.runtime.pool"), "reserved", None)
    return reserved() if reserved else (0, 0)
