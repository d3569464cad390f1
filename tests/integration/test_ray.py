"""`ekphra serve --ray`, on a real local Ray."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, takewhile

import psutil
import pytest
import urllib3
from hypothesis import given
from hypothesis import strategies as st

from ekphra_services.client import Client
from ekphra_services.engine.engine import STAGE_NAMES
from ekphra_services.ray.scaling import parse_settings, plan
from scripts.processes import POISON, Server, wait_for
from tests.support.common import program, run
from tests.support.streams import IMAGES, Stream


@pytest.fixture(scope="module")
def stream(own_broker):
    return Stream(own_broker.address)


@pytest.fixture(scope="module")
def connections(tmp_path_factory):
    return tmp_path_factory.mktemp("ray") / "connections"


@pytest.fixture(scope="module")
def gateway(captioner, stream, connections):
    trace = [program("strace"), "-f", "--seccomp-bpf", "-e", "trace=connect", "-o", connections]
    scaling = ["--ray-stage", "all:max=1", "--ray-stage", "encoder:cpus=0.4,max=2,idle=2"]
    with Server("--ray", *scaling, *stream.options, prelude=POISON, under=trace) as server:
        yield server


def encoders(gateway):
    return gateway.metric("ekphra_ray_replicas", stage="encoder")


def test_replicas_follow_grpc_load_and_a_killed_one_loses_nothing(gateway, captioner):
    done = threading.Event()
    with Client(gateway.grpc) as client, ThreadPoolExecutor(1) as pool:
        load = pool.submit(list, client.caption_many(takewhile(lambda _: not done.is_set(), cycle(IMAGES))))
        try:
            wait_for(lambda: encoders(gateway) == 2)
            family = psutil.Process(gateway.process.pid).children(recursive=True)
            next(one for one in family if re.search("ServeReplica.*encoder", " ".join(one.cmdline()))).kill()
        finally:
            done.set()
        results = load.result()
    expected = [captioner.caption(image).to_dict() for image in IMAGES]
    assert [one.to_dict() for one in results] == [expected[n % 2] | {"id": str(n)} for n in range(len(results))]
    assert gateway.metric("ekphra_results_total") == len(results) > 16
    wait_for(lambda: encoders(gateway) == 1)


def test_replicas_follow_a_kafka_backlog(gateway, stream, captioner):
    sent = 0
    while encoders(gateway) < 2:
        assert sent < 1000
        stream.send_photos(16, start=sent)
        sent += 16
        wait_for(lambda sent=sent: gateway.metric("ekphra_results_total", transport="kafka") >= sent - 16)
    stream.check_photos(sent, captioner)
    wait_for(lambda: encoders(gateway) == 1)


def test_an_image_that_kills_replicas_fails_alone(gateway):
    def post(image):
        return urllib3.request("POST", f"{gateway.http}/v1/caption", body=image, timeout=300).json()

    with ThreadPoolExecutor(3) as pool:
        first, killer, last = pool.map(post, [IMAGES[0], b"poison", IMAGES[1]])
    assert killer["error"]["code"] == "crashed"
    assert " cat" in first["caption"] and " coffee" in last["caption"]


def test_ray_stays_on_loopback_and_stops_with_the_gateway(gateway, connections):
    assert gateway.grpc
    psutil.Process(gateway.process.pid).children()[0].terminate()
    assert gateway.process.wait(90) == 0  # strace ends only after every process has
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', connections.read_text()))
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def test_by_default_an_encoder_fits_on_each_core_and_all_stages_on_one_card():
    on_cpus, on_gpu = plan({}, {"CPU": 2}), plan({}, {"CPU": 8, "GPU": 1})
    assert on_cpus["encoder"].max == 2 and sum(one.cpus for one in on_cpus.values()) + on_cpus["encoder"].cpus <= 2
    assert sum(one.gpus for one in on_gpu.values()) == pytest.approx(1)


@given(st.sampled_from(STAGE_NAMES), st.integers(1, 999), st.floats(0, 1).map(lambda share: round(share, 3)))
def test_a_stages_own_settings_win(stage, most, gpus):
    plans = plan(parse_settings([f"{stage}:max={most},gpus={gpus}", "all:max=7", f"{stage}:min=0"]), {"CPU": 4})
    own = plans.pop(stage)
    assert (own.min, own.max, own.gpus) == (0, most, gpus)
    assert {(one.min, one.max, one.gpus) for one in plans.values()} == {(1, 7, 0)}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--ray", "--ray-stage", "encoder:cores=2"], "cores"),
        (["--ray", "--ray-stage", "captioner:max=2"], "isn't a stage"),
        (["--ray", "--ray-stage", "all:min=3,max=2"], "max only 2"),
        (["--ray", "--stages", "encoder"], "all four stages"),
        (["--ray-address", "auto"], "need --ray"),
        (["--model", "default@0123456789ab"], "has the fingerprint"),
    ],
)
def test_mistakes_are_named_before_anything_starts(options, cause):
    assert cause in run("serve", *options, status=2).stderr
