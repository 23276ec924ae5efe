"""The same application on Ray Serve: a replica for each GPU, and one actor for what they share."""

import asyncio
import logging
import os
import secrets
import signal
import socket
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from copy import copy
from types import SimpleNamespace
from typing import Any, TypeVar
from unittest import mock

from fastapi import FastAPI
from prometheus_client import Metric

from tonearm import notices
from tonearm.errors import Error
from tonearm.server.app import create_app, prepare, running, tune_interpreter
from tonearm.server.run import KEEP_ALIVE_SECONDS, allow_open_files, listen, url_of
from tonearm.server.settings import Settings
from tonearm.server.state.job_queue import SILENT_SECONDS, JobQueue
from tonearm.server.state.model_names import ModelNames
from tonearm.server.state.replica import Replica

log = logging.getLogger(__name__)
T = TypeVar("T")
NAME, LOCAL = "tonearm", "local"
BEAT_SECONDS = 0.5


class _Keeper:
    """The actor: the job queue, the voice store, and what each replica last said of itself."""

    def __init__(self, settings: Settings, on_primary: str | None) -> None:
        os.environ.update({"TONEARM_HOME": on_primary} if on_primary else {})
        self._job_queue, self._is_draining = JobQueue(settings.max_jobs), False
        self._beats: dict[str, tuple[float, bool, list[Metric]]] = {}

    def call(self, work: Callable[[JobQueue], T]) -> tuple[T | None, Exception | None, list[str]]:
        """An error is returned, since Ray would wrap one that was raised, and log its words."""
        with notices.collected() as found:
            try:
                return work(self._job_queue), None, found
            except Exception as error:
                return None, error, found

    def beat(self, replica: str, is_done: bool, metrics: list[Metric]) -> tuple[bool, list[Metric]]:
        """Whether to drain, and every replica's metrics."""
        now, merged = time.monotonic(), dict[str, Metric]()
        beats = self._beats | {replica: (now, is_done, metrics)}
        self._beats = beats = {k: v for k, v in beats.items() if now - v[0] < SILENT_SECONDS}
        for name, (*_, families) in beats.items():
            for family in families:
                if family.name not in merged:
                    merged[family.name] = copy(family)
                    merged[family.name].samples = []
                labelled = (s._replace(labels=s.labels | {"replica": name}) for s in family.samples)
                merged[family.name].samples += labelled
        return self._is_draining, list(merged.values())

    def drain(self) -> bool:
        """Whether all is done."""
        self._is_draining = True
        return (
            all(is_done for _, is_done, _ in self._beats.values()) and not self._job_queue.is_busy()
        )

    def close(self) -> None:
        self._job_queue.close()


def _replica(settings: Settings, keeper: Any, is_local: bool) -> FastAPI:
    async def on_primary(work: Callable[[JobQueue], T], /) -> T:
        result: T
        result, error, found = await keeper.call.remote(work)
        for notice in found:
            notices.tell(notice)
        if error:
            raise error
        return result

    async def beat() -> None:
        name, metrics = f"{socket.gethostname()}:{os.getpid()}", replica.metrics
        while True:
            is_done = replica.draining.is_set() and not replica.active.total()
            own = list(metrics.registry.collect())
            is_draining, everyones = await keeper.beat.remote(name, is_done, own)
            metrics.shown = SimpleNamespace(collect=everyones.copy)
            if is_draining:
                replica.draining.set()
            await asyncio.sleep(BEAT_SECONDS)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with running(replica):
            await prepare(replica)
            beating = asyncio.create_task(beat())
            yield
            beating.cancel()

    logging.getLogger(NAME).addHandler(logging.StreamHandler())
    logging.getLogger(NAME).setLevel(logging.INFO)
    app = create_app(replica := Replica(settings, on_primary))
    app.router.lifespan_context = lifespan
    if is_local:
        _keep_to_loopback()
    tune_interpreter()
    return app


def _keep_to_loopback() -> None:
    """Each replica opens a gRPC port for other deployments on every address, and no setting says
    otherwise. That happens just after the application has been built.
    """
    from ray._common.tls_utils import add_port_to_grpc_server as add_port

    target = "ray.serve._private.replica.add_port_to_grpc_server"
    mock.patch(target, lambda server, _: add_port(server, "127.0.0.1:0")).start()  # type: ignore[no-untyped-call]


def serve(settings: Settings, address: str, replicas: int | None) -> None:
    """`address` is that of a running cluster, or "local" for one that lasts as long as this."""
    if settings.wyoming_port is not None:
        raise Error("Wyoming is not HTTP, so Ray cannot serve it; run a server of its own for it.")
    if settings.device not in (None, "cpu", "cuda"):
        raise Error("Ray gives each replica its GPU, so the device can be only cpu or cuda.")
    ModelNames(settings)  # A wrong name fails here, and not in each replica.
    with closing(listen(settings.host, settings.port)) as listener:
        (host, port), url = listener.getsockname()[:2], url_of("http", listener)
    allow_open_files(settings)
    with _connected(address) as ray:
        from ray import serve
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        gpus = 0 if settings.device == "cpu" else int(ray.cluster_resources().get("GPU", 0))
        if gpus and (replicas or 0) > gpus:
            raise Error(f"{replicas} replicas need as many GPUs, but Ray has {gpus}.")
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor = ray.remote(num_cpus=0, max_concurrency=16, scheduling_strategy=here)(_Keeper)
        keeper = actor.remote(settings, os.environ.get("TONEARM_HOME"))
        quiet = {"enable_access_log": False, "log_level": "WARNING"}  # Paths are clients' text.
        http = {"host": host, "port": port, "keep_alive_timeout_s": KEEP_ALIVE_SECONDS}
        serve.start(proxy_location="HeadOnly", http_options=http, logging_config=quiet)
        deployment: Any = serve.deployment(
            name=NAME,
            num_replicas=replicas or gpus or 1,
            ray_actor_options={"num_cpus": 0, "num_gpus": min(gpus, 1)},
            # Above a replica's own limits, so that it answers with a 429 and Ray queues nothing.
            max_ongoing_requests=2 * (settings.max_requests + settings.max_sockets),
            max_queued_requests=settings.max_requests,
            health_check_period_s=2,
            graceful_shutdown_wait_loop_s=0.1,
            graceful_shutdown_timeout_s=1,
        )(
            serve.ingress(lambda: _replica(settings, keeper, address == LOCAL))(
                type("Replica", (), {})
            )
        )
        try:
            log.info("Listening on %s", url)
            serve.run(deployment.bind(), name=NAME, logging_config=quiet)
            _wait_and_drain(lambda: bool(ray.get(keeper.drain.remote())), settings.drain)
        except RuntimeError as error:
            raise Error("The replicas could not start; their logs are above.") from error
        finally:
            serve.delete(NAME)
            ray.get(keeper.close.remote())


def _wait_and_drain(drain: Callable[[], bool], seconds: float) -> None:
    signals = threading.Semaphore(0)
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda *_: signals.release())
    log.info("Ready.")
    while not signals.acquire(timeout=BEAT_SECONDS):
        pass
    give_up = time.monotonic() + seconds
    while not drain() and time.monotonic() < give_up and not signals.acquire(timeout=0.1):
        pass


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """A cluster of our own listens on loopback only, behind a token, and calls nobody."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_DEDUP_LOGS", "0")  # Or it takes requests' lines for repeats.
    if address == LOCAL:  # Ray reads these when it is imported.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system, that is loopback.
        # Either of these would open each replica's HTTP port on every address.
        os.environ.update(RAY_SERVE_ENABLE_HA_PROXY="0", RAY_SERVE_ENABLE_DIRECT_INGRESS="0")
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    try:
        import ray
        import ray.serve
    except ImportError as error:
        raise Error("--ray needs Ray; run `pip install 'ray[serve]'`.") from error
    try:
        # With the dashboard and the statistics off, Ray would still start the dashboard's
        # process, which asks the clouds' metadata addresses where it is. No setting prevents that.
        with mock.patch("ray._private.node.Node.start_api_server"):
            ray.init(address, include_dashboard=False, logging_level=logging.WARNING)
    except Exception as error:  # Ray raises even this bare class.
        raise Error(f"Cannot start or reach the Ray cluster {address!r}: {error}") from error
    try:
        yield ray
    finally:
        ray.shutdown()
