"""Prometheus metrics. No label holds anything that a caller chose."""

from collections.abc import Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from laidline_stream.base.events import Event, Summary
from laidline_stream.ledger import Ledger, MarkingFailed
from laidline_stream.live.workers import ScoringProcesses
from laidline_stream.reading.verdict import PRECEDENCE
from laidline_stream.server.keeping import Keeper


class _WorkerTotals(Collector):
    def __init__(self, workers: ScoringProcesses) -> None:
        self._workers = workers

    def collect(self) -> Iterator[CounterMetricFamily]:
        deaths, cpu = self._workers.deaths, self._workers.cpu_seconds
        yield CounterMetricFamily("laidline_worker_deaths", "Workers that died or hung", deaths)
        yield CounterMetricFamily("laidline_worker_cpu_seconds", "All workers' CPU time", cpu)


class LedgerTotals(Collector):
    def __init__(self, ledger: Ledger, keeper: Keeper) -> None:
        self._writer, self._keeper = ledger.writer, keeper

    def collect(self) -> Iterator[Metric]:
        up, waiting, dropped = not self._keeper.trouble, self._writer.waiting, self._writer.dropped
        yield GaugeMetricFamily("laidline_ledger_up", "1 while the ledger is well", int(up))
        yield GaugeMetricFamily("laidline_ledger_waiting_rows", "Not yet written", waiting)
        yield CounterMetricFamily("laidline_ledger_dropped_rows", "Never written", dropped)
        left = GaugeMetricFamily("laidline_ids_left", "Never issued", labels=["issuer"])
        for issuer, count in self._keeper.ids_left.items():
            left.add_metric([str(issuer)], count)
        yield left


class Metrics:
    def __init__(self, workers: ScoringProcesses) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, namespace="laidline", registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, namespace="laidline", registry=registry)

        self.active = gauge("active_calls", "Calls in progress")
        self.backlog = gauge("backlog_seconds", "Audio waiting to be scored")
        self.keys = gauge("keys", "Keys held")
        gauge("workers", "Worker processes ready to score").set_function(lambda: len(workers.ready))
        registry.register(_WorkerTotals(workers))
        self.calls = counter("calls", "Calls accepted", "route")
        self.refused = counter("refused", "Calls and requests refused", "reason")
        self.malformed = counter("malformed_messages", "Messages that could not be read", "route")
        datagrams = counter("rtp_datagrams", "RTP datagrams, all and by fault", "kind")
        self._datagrams_of = cache(datagrams.labels)
        self.webhooks = counter("webhooks", "Webhook deliveries", "outcome")
        self.unsent = counter("feed_dropped_events", "Events that a slow or broken reader missed")
        self._unmarked = counter("unmarked_seconds", "Sent on unmarked, as marking had failed")
        self._events = counter("events", "Events reported", "event")
        self._verdicts = counter("verdicts", "Streams ended", "verdict")
        self._seconds = counter("audio_seconds", "Of ended streams, all and by kind", "kind")
        for verdict in PRECEDENCE:  # from 0, or an alert on a rate would miss the first `copied`
            self._verdicts.labels(verdict)

    def count_datagrams(self, more: dict[str, int]) -> None:
        """By the fields of `RtpCounts`."""
        for kind, count in more.items():
            self._datagrams_of("all" if kind == "datagrams" else kind).inc(count)

    def count(self, event: Event) -> None:
        self._events.labels(event.event).inc()
        if isinstance(event, MarkingFailed) and not event.ongoing:
            self._unmarked.inc(event.seconds)
        if isinstance(event, Summary):
            self._verdicts.labels(event.verdict).inc()
            self._seconds.labels("all").inc(event.t)
            self._seconds.labels("speech").inc(event.speech_seconds)
            self._seconds.labels("verified").inc(event.verified_seconds)
            self._seconds.labels("lost").inc(event.lost_seconds)
            self._seconds.labels("dropped").inc(event.dropped_seconds)
