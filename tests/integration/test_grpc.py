import asyncio
import json
import queue
import shutil
import subprocess
from dataclasses import replace

import grpc
import numpy as np
import pytest
import trustme
import urllib3
from grpc_health.v1 import health_pb2, health_pb2_grpc
from PIL import Image

from ekphra import ErrorCode, ImageError, Request
from ekphra_services import wire
from ekphra_services.client import AsyncClient, Client
from ekphra_services.rpc.contract import CAPTION_SERVICE, STAGE_METHODS, stub
from ekphra_services.v1 import caption_service_pb2 as api
from ekphra_services.v1 import stage_services_pb2 as stages
from scripts import protos
from scripts.broker import free_port
from scripts.processes import wait_for
from tests.support.common import CAT, COFFEE, MOTORCYCLE, REPOSITORY, encoded, photo, program, run

SMALL = encoded(photo(), "JPEG")


def method(server, name):
    descriptor = STAGE_METHODS.get(name) or CAPTION_SERVICE.methods_by_name[name]
    return stub(grpc.insecure_channel(server.grpc), descriptor)


def status(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value.code()


def test_the_client_gives_the_results_of_the_library(server, captioner):
    tagged = Request(CAT, id="sku", metadata={"shop": "é"})
    numbered = Request(SMALL, id=7, metadata={"price": 9.5})
    images = [COFFEE, b"junk", photo(MOTORCYCLE), "absent.jpg", tagged, numbered, Image.new("L", (4, 4))]
    with Client(server.grpc) as client:
        assert list(client.caption_many(images)) == list(captioner.caption_many(images))
        assert client.caption(CAT, sample=True, seed=3, n_best=2) == captioner.caption(
            CAT, sample=True, seed=3, n_best=2
        )
        assert client.caption(CAT.as_uri()).caption == captioner.caption(CAT).caption
        assert client.info().model == captioner.model.id
        with pytest.raises(ImageError, match="empty"):
            client.caption(b"")


def test_the_async_client_sends_a_photo_over_grpcs_usual_limit(server, captioner):
    large = encoded(photo().resize((2000, 1500)), "BMP")

    async def call():
        async with AsyncClient(server.grpc) as client:
            return await client.caption(large)

    assert asyncio.run(call()) == captioner.caption(large)


def test_the_async_client_answers_an_async_source_without_waiting_for_its_next_image(server, captioner):
    images = [SMALL, b"junk", COFFEE]

    async def call():
        answered, results = asyncio.Semaphore(0), []

        async def source():
            for image in images:
                yield image
                await answered.acquire()

        async with AsyncClient(server.grpc) as client, asyncio.timeout(120):
            async for result in client.caption_many(source()):
                results.append(result)
                answered.release()
        return results

    assert asyncio.run(call()) == list(captioner.caption_many(images))


def test_calls_and_streams_that_send_nothing_keep_no_other_out(server):
    channel, quiet = grpc.insecure_channel(server.grpc), queue.SimpleQueue()
    paths = [f"/{CAPTION_SERVICE.full_name}/{name}" for name in ("Caption", "CaptionStream")] * 10
    stalled = [channel.stream_stream(path)(iter(quiet.get, None)) for path in paths]
    call = method(server, "Caption").future(api.CaptionRequest(image=SMALL), timeout=60)
    (streamed,) = method(server, "CaptionStream")(
        iter([api.CaptionStreamRequest(request={"image": SMALL})]), timeout=60
    )
    assert streamed.result == call.result().result
    for one in stalled:
        one.cancel()
        quiet.put(None)


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"image": b"junk"}, "INVALID_ARGUMENT"),
        ({}, "INVALID_ARGUMENT"),
        ({"image": SMALL, "decoding": {"beam": 99}}, "INVALID_ARGUMENT"),
        ({"image": SMALL, "id": "x" * 70_000}, "INVALID_ARGUMENT"),
        ({"uri": str(CAT.with_name("absent.png"))}, "NOT_FOUND"),
        ({"uri": str(REPOSITORY / "LICENSE")}, "PERMISSION_DENIED"),
    ],
)
def test_a_failed_call_has_the_right_status(server, fields, code):
    assert status(lambda: method(server, "Caption")(api.CaptionRequest(**fields))).name == code


def test_a_stream_keeps_its_order_and_fails_per_item(server):
    images = [SMALL, b"junk", *[SMALL] * 12]
    requests = (api.CaptionStreamRequest(request={"image": image, "id": str(n)}) for n, image in enumerate(images))
    results = [response.result for response in method(server, "CaptionStream")(requests)]
    assert [result.id for result in results] == [str(n) for n in range(14)]
    assert [result.error.code for result in results] == ["", "unsupported_format", *[""] * 12]


def test_kafka_calls_say_that_they_need_kafka(server):
    assert status(lambda: method(server, "Submit")(api.SubmitRequest())) == grpc.StatusCode.FAILED_PRECONDITION


def test_excess_is_refused_and_cancelled_work_is_dropped(serve):
    server = serve("--threads", 1, "--max-queue", 20)
    caption, request = method(server, "Caption"), api.CaptionRequest(image=SMALL)
    calls = [caption.future(request) for _ in range(60)]
    wait_for(lambda: sum(call.done() for call in calls) >= 30)
    codes = [call.code() for call in calls if call.done()]
    for call in calls:
        call.cancel()
    assert set(codes) - {grpc.StatusCode.OK} == {grpc.StatusCode.RESOURCE_EXHAUSTED}
    assert status(lambda: caption(request, timeout=0.002)) == grpc.StatusCode.DEADLINE_EXCEEDED
    wait_for(lambda: server.metric("ekphra_queue_items") == 0)
    assert "cat" in caption(request).result.caption
    assert server.metric("ekphra_stage_items_total", stage="encoder") < 20


def test_sigterm_finishes_the_calls_in_hand(serve):
    server = serve("--threads", 1)
    caption = method(server, "Caption")
    calls = [caption.future(api.CaptionRequest(image=SMALL)) for _ in range(12)]
    calls[0].result()
    assert server.stop() == 0
    assert all("cat" in call.result().result.caption for call in calls)
    assert all(json.loads(line)["level"] == "INFO" for line in server.log().splitlines())


def test_a_gateway_over_four_services_gives_the_same_result(serve, captioner):
    services = {name: serve("--stages", name, "--token", "secret") for name in STAGE_METHODS}
    remotes = " ".join(f"{name}={service.grpc}" for name, service in services.items())
    gateway = serve(env={"EKPHRA_REMOTE": remotes, "EKPHRA_TOKEN": "secret"})
    with Client(gateway.grpc, token="secret", timeout=3) as client:
        assert list(client.caption_many([CAT, b"junk"], n_best=2)) == list(
            captioner.caption_many([CAT, b"junk"], n_best=2)
        )
        services["detector"].kill()
        with pytest.raises(ImageError, match="detector can't be called") as caught:
            client.caption(CAT)
    assert caught.value.code.retryable


def test_stage_messages_are_small_and_checked(server):
    fine = method(server, "encoder")(stages.EncodeRequest(input={"image": SMALL})).outcome.scene
    coarse = method(server, "detector")(stages.DetectRequest(input=fine)).outcome.scene
    assert fine.ByteSize() <= 160_000 and coarse.ByteSize() <= 50_000
    scene = wire.scene_from_proto(coarse)
    wrong = [
        fine,
        stages.Scene(model=fine.model),
        wire.scene_to_proto(replace(scene, objects=(replace(scene.objects[0], label="unicorn"),))),
        wire.scene_to_proto(replace(scene, features=replace(scene.features, scales=scene.features.scales * np.nan))),
    ]
    outcomes = [method(server, "decoder")(stages.DecodeRequest(input=one)).outcome for one in wrong]
    assert [outcome.result.error.code for outcome in outcomes] == [ErrorCode.INVALID_REQUEST] * 4


def test_a_lasting_client_finds_a_replica_that_starts_later(serve):
    first, port = serve("--connection-age", 1), free_port()
    with Client(f"ipv4:{first.grpc},127.0.0.1:{port}") as client:
        client.caption(SMALL)
        second = serve("--port", port)
        wait_for(lambda: client.caption(SMALL) and second.metric("ekphra_results_total"))


def test_a_token_guards_everything_but_health(serve):
    server = serve("--token", "secret")
    for token in (None, "wrong"):
        with Client(server.grpc, token=token) as client:
            assert status(lambda client=client: client.caption(SMALL)) == grpc.StatusCode.UNAUTHENTICATED
    health = health_pb2_grpc.HealthStub(grpc.insecure_channel(server.grpc))
    assert health.Check(health_pb2.HealthCheckRequest()).status == health_pb2.HealthCheckResponse.SERVING
    statuses = [urllib3.request("GET", server.http + path).status for path in ("/healthz", "/", "/metrics")]
    assert statuses == [200, 200, 401]
    reply = urllib3.request("POST", f"{server.http}/v1/caption", body=SMALL, headers={"authorization": "Bearer secret"})
    assert "cat" in reply.json()["caption"]
    assert "secret" not in server.log()


def test_mutual_tls_admits_only_signed_clients(serve, tmp_path):
    authority, ca, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "both.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    server = serve("--tls-cert", pem, "--tls-key", pem, "--tls-client-ca", ca)
    with Client(server.grpc, ca=ca, cert=pem, key=pem) as client:
        assert "cat" in client.caption(SMALL).caption
    for options in ({}, {"ca": ca}):
        with Client(server.grpc, timeout=0.5, **options) as client:
            assert status(client.info).name in ("UNAVAILABLE", "DEADLINE_EXCEEDED")
    assert urllib3.PoolManager(ca_certs=ca, cert_file=pem).request("GET", f"{server.http}/readyz").status == 200
    with pytest.raises(urllib3.exceptions.HTTPError):
        urllib3.PoolManager(ca_certs=ca, retries=False).request("GET", f"{server.http}/readyz")


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--host", "0.0.0.0"], "--token"), (["--stages", "painter"], "isn't a stage"), (["--token", ""], "not empty")],
)
def test_unsafe_or_wrong_options_are_refused(options, message):
    assert message in run("serve", *options, status=2).stderr


def test_a_taken_port_is_named(server):
    port = server.http.rpartition(":")[2]
    assert port in run("serve", "--stages", "none", "--port", 0, "--http-port", port, status=2).stderr


def test_grpcurl_works_by_reflection_and_prints_the_results_json_form(server, captioner):
    request = json.dumps({"uri": str(CAT), "id": str(CAT)})
    call = [program("grpcurl"), "-plaintext", "-d", request, server.grpc, "ekphra.v1.CaptionService/Caption"]
    printed, own = json.loads(subprocess.check_output(call))["result"], captioner.caption(CAT).to_dict()
    assert all(printed[name] == own[name] for name in ("id", "caption", "confidence", "model", "attributes"))


def test_the_go_example_works(server, captioner, tmp_path):
    go = program("go")
    example = shutil.copytree(REPOSITORY / "examples/go", tmp_path / "examples/go")
    shutil.copytree(REPOSITORY / "protos", tmp_path / "protos")
    subprocess.run([program("buf"), "generate"], cwd=example, check=True)
    printed = subprocess.check_output([go, "run", ".", server.grpc, CAT], cwd=example, text=True)
    assert printed.strip() == captioner.caption(CAT).caption


def test_the_protos_pass_lint_and_their_generated_code_is_current():
    subprocess.run([program("buf"), "lint"], cwd=REPOSITORY / "protos", check=True)
    assert {path.name: path.read_text() for path in protos.PACKAGE.glob("*_pb2.py*")} == protos.generate()
