"""Prometheus metrics. No label holds anything that a caller chose."""

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from laidline_stream.base.events import Event, Summary


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, namespace="laidline", registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, namespace="laidline", registry=registry)

        self.active = gauge("active_calls", "Calls in progress")
        self.backlog = gauge("backlog_seconds", "Audio waiting to be scored")
        self.keys = gauge("keys", "Keys held")
        self.workers = gauge("workers", "Worker processes ready to score")
        self.worker_deaths = counter("worker_deaths", "Workers that died or hung")
        self.worker_cpu = counter("worker_cpu_seconds", "CPU time of all workers' scoring")
        self.calls = counter("calls", "Calls accepted", "route")
        self.refused = counter("refused", "Calls and requests refused", "reason")
        self.malformed = counter("malformed_messages", "Messages that could not be read", "route")
        self.datagrams = counter("rtp_datagrams", "RTP datagrams, all and by fault", "kind")
        self.webhooks = counter("webhooks", "Webhook deliveries", "outcome")
        self.unsent = counter("feed_dropped_events", "Events that a slow reader missed")
        self._events = counter("events", "Events reported", "event")
        self._verdicts = counter("verdicts", "Streams ended", "verdict")
        self._seconds = counter("audio_seconds", "Of ended streams, all and by kind", "kind")

    def count(self, event: Event) -> None:
        self._events.labels(event.event).inc()
        if isinstance(event, Summary):
            self._verdicts.labels(event.verdict).inc()
            self._seconds.labels("all").inc(event.t)
            self._seconds.labels("speech").inc(event.speech_seconds)
            self._seconds.labels("lost").inc(event.lost_seconds)
            self._seconds.labels("dropped").inc(event.dropped_seconds)
