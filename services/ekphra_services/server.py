"""One serving process: its transports around one engine, from start to a clean drain."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ekphra.models.config import BackEndConfig
from ekphra.models.model import Model
from ekphra.schema.options import Decoding
from ekphra.system.files import digest
from ekphra.vlm.escalation import Escalation, check_options, own_model
from ekphra_services.engine.engine import STAGE_NAMES, Engine, Remote
from ekphra_services.engine.health import Health
from ekphra_services.inputs.sources import Sources
from ekphra_services.kafka.gateway import KafkaGateway
from ekphra_services.kafka.producer import Producer
from ekphra_services.kafka.settings import Route
from ekphra_services.kafka.worker import Worker, WorkerOptions
from ekphra_services.ray.scaling import Settings
from ekphra_services.ray.session import ray_session
from ekphra_services.rpc.remote import RemoteStage
from ekphra_services.rpc.server import GrpcServer
from ekphra_services.security import Security
from ekphra_services.web.app import build_app
from ekphra_services.web.server import HttpServer

if TYPE_CHECKING:
    from ekphra_services.ray.gateway import Application
    from ekphra_services.store.store import Store

log = logging.getLogger(__name__)


class Background(Protocol):
    async def run(self, grace: float) -> None: ...
    def stop(self) -> None: ...


@dataclass(frozen=True)
class ServeConfig:
    """The options of `ekphra serve`, whose help describes each."""

    model: str
    detector: str | None
    layout_model: str
    escalate: str | None
    escalate_below: float | None
    decoder: str | None
    evidence: bool
    concurrency: int | None
    decoding: Decoding
    caller_options: str
    store: Path | None
    embedding: str | None
    device: str
    threads: int | None
    stages: Sequence[str]
    remote: Mapping[str, str]
    host: str
    port: int
    http_port: int
    security: Security
    remote_security: Security
    insecure: bool
    allow_uri: Sequence[str]
    max_queue: int | None
    connection_age: int
    drain_seconds: int
    route: Route | None
    spill: str | None
    result_format: str
    max_lag: int
    session_timeout: int
    retry_seconds: int
    ray: bool
    ray_address: str | None
    ray_app: str | None
    ray_stage: Settings


def serve(config: ServeConfig) -> None:
    config.security.check_server(config.host, config.insecure)
    model = Model.load(own_model(config.model), config.detector)
    with _on_ray(config, model) if config.ray else contextlib.nullcontext() as application:
        asyncio.run(_serve(config, model, application))


@contextlib.contextmanager
def _on_ray(config: ServeConfig, model: Model) -> Iterator["Application"]:
    with ray_session(config.ray_address), contextlib.ExitStack() as owned:
        from ekphra_services.ray.gateway import Application, deployed

        for own in map(logging.getLogger, ("ray", "ray.serve")):  # so that their lines are JSON too
            own.handlers, own.propagate = [], True
            own.setLevel(logging.WARNING)
        # A gateway that was killed takes its old application over when it starts again.
        place = digest(socket.gethostname(), config.host, config.port or os.getpid())[:6]
        name = config.ray_app or f"ekphra-{model.fingerprint}-{place}"
        if not config.ray_app:
            args = {"model": model.reference, "device": config.device, "stages": config.ray_stage}
            if config.detector and isinstance(back_end := model.config.detector, BackEndConfig):
                args["detector"] = back_end.name if back_end.kind == "yolo" else config.detector
            owned.enter_context(deployed(name, args))
        yield Application(name, model.id)


async def _serve(config: ServeConfig, model: Model, application: "Application | None") -> None:
    remotes: dict[str, Remote] = {**application.stages} if application else {}
    remotes |= {name: RemoteStage(name, address, config.remote_security) for name, address in config.remote.items()}
    sources = Sources([*config.allow_uri, *filter(None, [config.spill])])
    hosted, device = ([], "cpu") if application else (config.stages, config.device)
    escalation = _escalation(config)
    if escalation and STAGE_NAMES[-1] in (*config.stages, *config.remote):  # the other stages only pass a picture on
        log.info("Using a larger model: %s", escalation.rule)
    store, indexer = _open_store(config, model)
    engine = Engine(
        model,
        hosted,
        remotes,
        sources,
        device,
        config.threads,
        config.max_queue,
        config.layout_model,
        escalation,
        store,
        config.decoding,
    )
    with contextlib.ExitStack() as resources:
        resources.callback(engine.close)
        if application:
            resources.callback(asyncio.create_task(application.follow(engine)).cancel)
        gateway, workers = None, list[Background]([indexer(engine.health)] if indexer else [])
        if route := config.route:
            producer = resources.enter_context(contextlib.closing(Producer(route.cluster)))
            gateway = KafkaGateway(route, producer, config.spill, model.config.side)
            protobuf = config.result_format == "protobuf"
            options = WorkerOptions(protobuf, config.max_lag, config.session_timeout, config.retry_seconds)
            workers += [Worker(engine, stages, route, producer, options) for stages in engine.runs(config.stages)]
        await _run(config, engine, gateway, workers)
        await engine.fetcher.close()


def _escalation(config: ServeConfig) -> Escalation | None:
    escalation = Escalation.chosen(
        config.model,
        config.escalate,
        config.escalate_below,
        config.decoder,
        config.device,
        config.concurrency,
        evidence=config.evidence or bool(config.store and config.route),
    )
    check_options(config.decoding, escalation)
    return escalation and escalation.for_server(config.decoding, config.caller_options)


def _open_store(config: ServeConfig, model: Model) -> tuple["Store | None", Callable[[Health], Background] | None]:
    if not config.store:
        return None, None

    from ekphra_services.kafka.indexer import Indexer
    from ekphra_services.store.store import Store
    from ekphra_services.store.writer import Busy, open_writer

    encoder, backbone = model.config.encoder, model.config.backbone
    writing = partial(open_writer, config.store, encoder, config.embedding, config.device, backbone)
    if config.route:
        with contextlib.suppress(Busy), writing():  # so that a store that can't be used stops the start
            pass
    store = Store(config.store, config.device)
    log.info("Searching %d images with the %s", store.count(), store.space.name)
    return store, partial(Indexer, config.route, writing) if config.route else None


async def _run(
    config: ServeConfig, engine: Engine, gateway: KafkaGateway | None, workers: Sequence[Background]
) -> None:
    stopping, grace = asyncio.Event(), config.drain_seconds

    def unready() -> str | None:
        return "draining" if stopping.is_set() else engine.health.why_not_ready()

    app = build_app(engine, unready)
    web = HttpServer(app, config.host, config.http_port, config.security, config.insecure, grace)
    host = f"[{config.host}]" if ":" in config.host else config.host
    rpc = GrpcServer(engine, gateway, f"{host}:{config.port}", config.security, config.connection_age)
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stopping.set)

    async with asyncio.TaskGroup() as tasks:
        await rpc.set_serving(True)
        await rpc.start()
        tasks.create_task(web.serve([web.socket]))
        for worker in workers:
            tasks.create_task(worker.run(grace))
        page = f"{'https' if config.security.cert else 'http'}://{host}:{web.port}"
        log.info(
            "Serving",
            extra={"http": page, "grpc": f"{host}:{rpc.port}", "model": engine.model.id, "stages": config.stages},
        )
        while not stopping.is_set():
            await rpc.set_serving(not unready())
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), 1)
        log.info("Draining")
        web.should_exit = True
        for worker in workers:
            worker.stop()
        if gateway:
            gateway.stop_watching()
        await rpc.stop(grace)
