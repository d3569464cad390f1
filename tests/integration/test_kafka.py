"""Streaming on a real broker. EKPHRA_TEST_KAFKA=HOST:PORT uses one that is running, in place of starting one."""

import base64
import json
import os
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import grpc
import urllib3
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from ekphra import Request
from ekphra_services.client import Client
from ekphra_services.engine.engine import STAGE_NAMES
from ekphra_services.kafka import records
from ekphra_services.kafka.reader import Reader
from ekphra_services.kafka.settings import Cluster, Route
from scripts import no_work
from scripts.processes import NO_WORK, renamed_model, wait_for
from tests.support.common import CAT, photo, program, run
from tests.support.streams import IMAGES, Stream

SLOW = NO_WORK + "\nimport time\nSTAGES[1].process = lambda stage, batch: time.sleep(0.02) or batch"


def test_submit_and_results_with_photos_too_big_for_a_record(stream, captioner, tmp_path):
    photo().resize((2400, 1600)).save(tmp_path / "huge.bmp")
    photo().resize((1600, 1100)).save(tmp_path / "large.bmp")
    (tmp_path / "empty.jpg").touch()
    assert "2 submitted, 1 failed" in run("submit", tmp_path, *stream.options, status=1).stderr
    stream.serve()
    printed = [json.loads(line) for line in run("results", *stream.options, "--count", 2).stdout.splitlines()]
    assert sorted(printed, key=lambda one: one["id"]) == [
        captioner.caption(tmp_path / name).to_dict() for name in ("huge.bmp", "large.bmp")
    ]
    assert len(run("results", *stream.options).stdout.splitlines()) == 2


def test_kcat_is_enough_and_keys_and_headers_come_back(stream, captioner):
    kcat = [program("kcat"), "-b", stream.cluster.servers, "-t"]
    subprocess.run([*kcat, stream.route.requests, "-P", "-k", "cat", "-H", "shop=7", "-H", "null", CAT], check=True)
    stream.serve()
    printed = json.loads(
        subprocess.check_output([*kcat, stream.route.results, "-C", "-c", "1", "-J", "-q"], timeout=120)
    )
    assert (printed["key"], printed["headers"][:2]) == ("cat", ["shop", "7"])
    assert json.loads(printed["payload"]) == captioner.caption(Request(CAT, id="cat")).to_dict()


def test_bad_records_get_errors_and_dead_letters_that_replay(stream, tmp_path):
    late = records.request_record(records.wire.Reference(str(tmp_path / "late.png"), id="late"))
    stream.send([("junk", b"junk"), ("empty", b""), ("cut", IMAGES[0][:900]), ("good", IMAGES[0])])
    stream.send([("garbled", b"\xff\xff"), ("late", late.value)], headers=list(late.headers))
    stream.send([("heavy", IMAGES[0])], headers=[("ballast", bytes(2**21))])
    stream.send([(None, IMAGES[0]), (None, b"junk")], partition=0)
    stream.serve("--allow-uri", tmp_path)
    codes = {result.id: result.error and result.error.code for result in stream.results(9)}
    keyless = [codes.pop(name) for name in sorted(codes) if name.startswith(stream.route.requests)]
    assert set(keyless) == {None, "unsupported_format"}
    assert codes == {
        **{"junk": "unsupported_format", "empty": "empty", "cut": "corrupt_image", "good": None},
        **{"garbled": "invalid_request", "late": "not_found", "heavy": "too_large"},
    }
    letters = {letter.key: letter for letter in stream.read(stream.route.dead_letters)}
    assert (letters[b"junk"].value, letters[b"junk"].texts["ekphra-error"]) == (b"junk", "unsupported_format")

    shutil.copy(CAT, tmp_path / "late.png")
    assert "7 replayed" in run("replay", *stream.options).stderr
    wait_for(lambda: len(stream.read()) == 16)
    results = stream.results(9)
    assert len({result.id for result in results}) == 9
    assert any(result.id == "late" and result.caption for result in results)


def test_a_dead_letter_too_large_for_its_topic_replays_from_its_source(stream):
    topic = stream.cluster.topic("theirs")
    replays = Route(stream.cluster, topic).requests
    stream.create({topic: {"max.message.bytes": str(2**25)}, replays: {"max.message.bytes": str(2**24)}})
    stream.send([("bigger", bytes(20 * 2**20)), ("big", bytes(10 * 2**20))], topic)
    worker = stream.work(input_topic=topic)
    stream.results(2)
    worker.stop()
    said = run("replay", *stream.options, status=1).stderr
    assert "1 replayed, 1 left" in said and f"over the limit of {replays}" in said
    (again,) = stream.read(replays)
    assert (again.key, len(again.value), len(stream.read(topic))) == (b"big", 10 * 2**20, 2)
    assert "0 replayed" in run("replay", *stream.options).stderr


def test_four_services_lose_nothing_when_each_is_killed(stream, captioner):
    services = [stream.serve("--stages", name) for name in STAGE_NAMES]
    for turn, service in enumerate(services):
        stream.send_photos(16, 16 * turn)
        wait_for(lambda service=service, turn=turn: service.metric("ekphra_stage_items_total") > 16 * turn)
        service.kill()
        service.start()
    stream.check_photos(64, captioner)


def test_a_frozen_worker_and_replicas_that_come_and_go_lose_nothing(stream):
    stream.send_texts(300)
    frozen = stream.serve("--threads", 1, prelude=SLOW)
    stream.results(2)
    frozen.process.send_signal(signal.SIGSTOP)
    leaving = stream.serve("--threads", 1, prelude=SLOW)
    wait_for(lambda: leaving.metric("ekphra_results_total") > 5)
    frozen.process.send_signal(signal.SIGCONT)
    stream.results(100)
    assert leaving.stop() == 0
    stream.check_texts(300)


def test_a_broker_restart_loses_nothing_and_is_reported_meanwhile(own_broker, serve):
    stream = Stream(own_broker.address, serve)
    stream.send_texts(100)
    worker, stopped = (stream.serve("--threads", 1, "--drain-seconds", 50, prelude=SLOW) for _ in range(2))
    wait_for(lambda: worker.metric("ekphra_results_total") + stopped.metric("ekphra_results_total"))
    own_broker.kill()
    try:
        wait_for(lambda: worker.metric("ekphra_unready", cause="broker"))
        assert [urllib3.request("GET", worker.http + path).status for path in ("/healthz", "/readyz")] == [200, 503]
        assert urllib3.request("GET", f"{worker.http}/readyz").data.startswith(b"broker: ")
        start = time.monotonic()
        assert stopped.stop() == 0 and time.monotonic() - start < 30
    finally:
        own_broker.start()
    stream.send_texts(4, 100)
    stream.check_texts(104)
    wait_for(lambda: urllib3.request("GET", f"{worker.http}/readyz").status == 200)


def test_a_record_that_kills_its_worker_three_times_is_set_aside_alone(stream):
    stream.send([(str(number), b"poison" if number == 3 else b"good") for number in range(8)], partition=0)
    worker = stream.serve(prelude=NO_WORK)
    for _ in range(3):
        assert worker.process.wait(120) == 9
        worker.start()
    assert {result.id: result.error.code for result in stream.results(8) if result.error} == {"3": "crashed"}
    assert [letter.value for letter in stream.read(stream.route.dead_letters)] == [b"poison"]


def test_in_an_upgrade_each_model_drains_its_own_work(stream, tmp_path, monkeypatch):
    no_work.install(monkeypatch.setattr)
    newer = renamed_model(tmp_path / "newer", "fast")
    stream.send_texts(6)
    old_encoder = stream.work(STAGE_NAMES[:1])
    wait_for(lambda: stream.lag() == 0)
    old_encoder.stop()
    stream.send_texts(6, 6)
    for stages in (STAGE_NAMES[:2], STAGE_NAMES[2:]):
        stream.work(stages, model=newer)
    stream.results(6)
    stream.work(STAGE_NAMES[1:])
    spoke = sorted((int(result.id), result.model.partition("@")[0]) for result in stream.results(12))
    assert spoke == [(number, "fast" if number < 6 else "newer") for number in range(12)]


def test_a_stage_pauses_while_the_next_lags_and_calls_go_ahead_of_a_backlog(stream, captioner):
    stream.send_photos(400)
    encoder = stream.serve("--stages", "encoder", "--max-lag", 2, "--threads", 1)
    wait_for(lambda: encoder.metric("ekphra_kafka_paused"))
    wait_for(lambda: encoder.metric("ekphra_queue_items") == 0)
    assert encoder.metric("ekphra_kafka_lag_records", topic=stream.route.requests) > 200
    assert encoder.stop() == 0

    whole = stream.serve("--threads", 1)
    with Client(whole.grpc) as client:
        client.info()
        wait_for(lambda: whole.metric("ekphra_queue_items") > 12)
        before = whole.metric("ekphra_stage_items_total", stage="decoder")
        assert client.caption(IMAGES[0]) == captioner.caption(IMAGES[0])
        assert whole.metric("ekphra_stage_items_total", stage="decoder") - before < 8


def test_a_users_json_topic_with_repeated_keys_and_s3(stream, s3):
    theirs, output = stream.cluster.topic("catalogue"), stream.cluster.topic("captions")
    stream.create({theirs: {}, output: {}})

    def entry(sku, key):
        return "shop", json.dumps({"sku": sku, "image": {"url": f"s3://photos/{key}"}}).encode()

    stream.send([entry("old", "shop/cat 1.png")], theirs)
    options = ["--input-topic", theirs, "--uri-field", "image.url", "--id-field", "sku", "--output-topic", output]
    options += ["--allow-uri", "s3://photos/shop/", "--start", "latest", "--group", stream.cluster.topic("mine")]
    worker = stream.serve("--stages", "encoder", *options, env=s3.env)
    stream.serve("--stages", "detector,attributes,decoder", "--result-format", "protobuf")
    wait_for(lambda: "ekphra_kafka_lag_records{" in urllib3.request("GET", f"{worker.http}/metrics").data.decode())
    entries = [entry(1, "shop/cat 1.png"), entry(2, "shop/gone.png"), entry(3, "other/a.png"), ("shop", b"{}")]
    stream.send([*entries, entry(5, "shop/a/coffee.png")], theirs)
    outcomes = [(result.id, result.error and result.error.code) for result in stream.results(5, output)]
    assert outcomes == [("1", None), ("2", "not_found"), ("3", "forbidden"), ("shop", "invalid_request"), ("5", None)]
    assert {(record.key, record.is_protobuf) for record in stream.read(output)} == {(b"shop", True)}


def test_submit_names_s3_objects_and_spills_what_is_too_big(stream, s3, captioner, tmp_path):
    photo().resize((2400, 1600)).save(huge := tmp_path / "huge.bmp")
    run("submit", "s3://photos/shop/", huge, "--spill", "s3://photos/spill", *stream.options, env=os.environ | s3.env)
    assert all(len(record.value) < 1000 for record in stream.read(stream.route.requests))
    stream.serve("--allow-uri", "s3://photos", env=s3.env)
    results = {result.id: result for result in stream.results(3)}
    assert results[str(huge)] == captioner.caption(huge)
    assert "cat" in results["s3://photos/shop/cat 1.png"].caption


def test_submit_watch_and_traces_through_a_gateway(stream, captioner):
    spans = []

    class Collector(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            spans.extend(span for one in request.resource_spans for scope in one.scope_spans for span in scope.spans)
            return trace_service_pb2.ExportTraceServiceResponse()

    collector = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Collector(), collector)
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.add_insecure_port('127.0.0.1:0')}"}
    collector.start()
    gateway, *_ = [
        stream.serve("--stages", part, env=env) for part in ("none", "encoder", "detector,attributes,decoder")
    ]
    with Client(gateway.grpc) as client:
        requests = [Request(CAT, id=f"job/{number}", metadata={"n": str(number)}) for number in range(3)]
        assert client.submit(IMAGES[0]) not in [client.submit(request) for request in requests]
        ((first, cursor),) = islice(client.watch_results(id_prefix="job/"), 1)
        rest = [result for result, _ in islice(client.watch_results(cursor, "job/"), 2)]
    assert sorted([first, *rest], key=lambda result: result.id) == list(captioner.caption_many(requests))

    def traces(name):
        return {span.trace_id for span in spans if span.name.endswith(name)}

    wait_for(lambda: len(traces("Submit") & traces("encoder") & traces("detector+attributes+decoder")) == 4)
    collector.stop(0)


def test_sasl_over_tls(own_broker, serve):
    stream = Stream(own_broker.address, serve)
    secure = ["--kafka", own_broker.secure, "--kafka-ca", own_broker.ca]
    secure += ["--kafka-sasl", "PLAIN", "--kafka-username", "worker"]
    stream.send_texts(2)
    worker = stream.serve(*secure, env={"EKPHRA_KAFKA_PASSWORD": "hunter2"}, prelude=NO_WORK)
    stream.check_texts(2)
    assert "hunter2" not in worker.log()
    assert "Kafka at" in run("results", *stream.options, *secure, "--kafka-password", "wrong", status=2).stderr


def test_oauthbearer_with_a_token_endpoint_or_a_file(own_broker, tmp_path):
    parts = {"alg": "none"}, {"sub": "worker", "iat": time.time() - 60, "exp": time.time() + 600}
    token = "".join(base64.urlsafe_b64encode(json.dumps(one).encode()).decode().rstrip("=") + "." for one in parts)
    (tmp_path / "token").write_text(token + "\n")
    asked = []

    class Issuer(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append((self.headers["authorization"], self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"access_token": token, "expires_in": 600}).encode())

    stream = Stream(own_broker.address)
    stream.send_texts(1)
    secure = Cluster(own_broker.secure, ca=own_broker.ca, sasl="OAUTHBEARER", token_file=tmp_path / "token")
    with ThreadingHTTPServer(("127.0.0.1", 0), Issuer) as issuer:
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        client = {"username": "id", "password": "secret", "oauth_scope": "kafka", "oauth_extensions": ("pool=7",)}
        granted = replace(secure, token_file=None, oauth_url=f"http://127.0.0.1:{issuer.server_port}", **client)
        for cluster in (secure, granted):
            with closing(Reader(cluster, stream.route.requests, {})) as reader:
                assert [record.key for record in reader.records(follow=False)] == [b"0"]
        issuer.shutdown()
    assert asked == [("Basic aWQ6c2VjcmV0", b"grant_type=client_credentials&scope=kafka")]


def test_topics_are_not_created_when_that_is_turned_off(stream):
    options = [*stream.options, "--topic-prefix", stream.cluster.topic("absent"), "--no-create-topics"]
    assert "don't exist" in run("submit", CAT, *options, status=2).stderr
    assert "don't exist" in run("results", "--follow", *options, status=2).stderr
