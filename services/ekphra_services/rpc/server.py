"""Builds the gRPC server: the services, with health, reflection, authentication and errors around them."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from ekphra.schema.errors import ErrorCode, ImageError
from ekphra_services.engine.engine import Engine
from ekphra_services.kafka.gateway import KafkaGateway
from ekphra_services.rpc.contract import (
    CAPTION_SERVICE,
    ERROR_TRAILER,
    MESSAGE_LIMIT,
    STAGE_METHODS,
    STATUSES,
)
from ekphra_services.rpc.handlers import CaptionService, StageService
from ekphra_services.rpc.intake import FLOW_CONTROL, Intake
from ekphra_services.security import Security
from ekphra_services.telemetry import RESULTS, span

MAX_CALLS = 1024  # open calls of any kind, idle streams included


class TokenCheck(grpc.aio.ServerInterceptor):  # type: ignore[misc]
    """Refuses before any message is read. Health stays open, for probes."""

    def __init__(self, security: Security) -> None:
        self._security = security

    async def intercept_service(self, continuation: Callable[[Any], Any], details: Any) -> Any:
        authorization = dict(details.invocation_metadata).get("authorization", "")
        if details.method.startswith(f"/{health.SERVICE_NAME}/") or self._security.accepts(authorization):
            return await continuation(details)

        async def refuse(messages: Any, context: Any) -> None:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "the token is missing or wrong")

        return grpc.stream_stream_rpc_method_handler(refuse)


class GrpcServer:
    def __init__(
        self,
        engine: Engine,
        gateway: KafkaGateway | None,
        address: str,
        security: Security,
        connection_age: int,
    ):
        options = [MESSAGE_LIMIT, ("grpc.so_reuseport", 0), ("grpc.max_connection_age_ms", 1000 * connection_age)]
        options += FLOW_CONTROL
        interceptors = [TokenCheck(security)] if security.token else []
        self._server = grpc.aio.server(interceptors=interceptors, options=options, maximum_concurrent_rpcs=MAX_CALLS)
        intake = Intake(engine.admission)
        captions = CaptionService(engine, intake, gateway)
        services: list[Mapping[MethodDescriptor, Any]] = [
            {method: getattr(captions, method.name) for method in CAPTION_SERVICE.methods},
            *({STAGE_METHODS[name]: StageService(engine, intake, name)} for name in engine.stages),
        ]
        self._names = [next(iter(methods)).containing_service.full_name for methods in services]
        for name, methods in zip(self._names, services, strict=True):
            handlers = {method.name: _handler(method, function) for method, function in methods.items()}
            self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, handlers)])
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection.enable_server_reflection([*self._names, health.SERVICE_NAME, reflection.SERVICE_NAME], self._server)
        try:
            self.port: int = self._listen(address, security)
        except RuntimeError as error:
            raise OSError(f"gRPC can't listen on {address}: is the port taken, or a certificate wrong?") from error

    async def start(self) -> None:
        await self._server.start()

    async def set_serving(self, serving: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for name in ("", *self._names):
            await self._health.set(name, statuses.SERVING if serving else statuses.NOT_SERVING)

    async def stop(self, grace: float) -> None:
        await self._health.enter_graceful_shutdown()
        await self._server.stop(grace)

    def _listen(self, address: str, security: Security) -> int:
        if not (security.cert and security.key):
            return self._server.add_insecure_port(address)
        own, clients = (
            [(security.key.read_bytes(), security.cert.read_bytes())],
            security.ca and security.ca.read_bytes(),
        )
        return self._server.add_secure_port(address, grpc.ssl_server_credentials(own, clients, bool(clients)))


def _handler(method: MethodDescriptor, function: Callable[..., Any]) -> Any:
    """Every method is registered as taking a stream, or gRPC would read its message before the intake allows."""

    @asynccontextmanager
    async def around(context: Any) -> AsyncIterator[None]:
        try:
            with span(method.full_name, dict(context.invocation_metadata())):
                yield
        except ImageError as error:
            if error.code == ErrorCode.OVERLOADED:
                RESULTS.labels("grpc", error.code).inc()
            status = STATUSES.get(error.code, grpc.StatusCode.INVALID_ARGUMENT)
            await context.abort(status, error.message, ((ERROR_TRAILER, error.code.value),))

    async def unary(messages: Any, context: Any) -> Any:
        async with around(context):
            return await function(context)

    async def stream(messages: Any, context: Any) -> None:
        async with around(context), aclosing(function(context)) as responses:
            async for response in responses:
                await context.write(response)

    handler = grpc.stream_stream_rpc_method_handler if method.server_streaming else grpc.stream_unary_rpc_method_handler
    return handler(
        stream if method.server_streaming else unary,
        GetMessageClass(method.input_type).FromString,
        GetMessageClass(method.output_type).SerializeToString,
    )
