"""Images stream through the very commands, variables and probes of the chart and the compose file."""

import json
import socket
import subprocess
import sys
from contextlib import closing

import pytest
import urllib3
import yaml
from kafka import KafkaAdminClient
from kafka.admin import ScramMechanism, UserScramCredentialUpsertion

from ekphra_services.client import Client
from scripts.broker import Broker, free_port
from scripts.processes import wait_for
from scripts.ray_nodes import RayNodes
from tests.support.common import CAT, REPOSITORY, program
from tests.support.containers import Network, answers, render
from tests.support.streams import Stream


@pytest.fixture
def network(tmp_path, captioner):
    with closing(Network(tmp_path)) as running:
        yield running


@pytest.fixture
def install(network, own_broker):
    """Renders a variant, and does what Strimzi, or the owner of an outside broker, would do for it."""

    def start(variant, *options):
        stream = Stream(own_broker.address, create=False)
        objects = render(variant, "--set", f"kafka.prefix={stream.cluster.prefix}", *options)
        network.add_secrets(objects)
        user, authority = {"username": "ekphra-user", "password": "hunter2"}, {"ca.crt": own_broker.ca.read_text()}
        network.secrets |= {"ekphra-user": {"password": "hunter2"}, "ekphra-cluster-ca-cert": authority}
        network.secrets |= {"kafka-user": user, "kafka-ca": authority}
        network.aliases |= dict.fromkeys(
            ["ekphra-kafka-bootstrap.default.svc:9093", "kafka.example.com:9093"], own_broker.secure
        )
        with closing(KafkaAdminClient(bootstrap_servers=own_broker.address)) as admin:
            credential = UserScramCredentialUpsertion(user["username"], ScramMechanism.SCRAM_SHA_512, user["password"])
            admin.alter_user_scram_credentials([credential])
        stream.create({topic["spec"]["topicName"]: topic["spec"]["config"] for topic in objects["KafkaTopic"]})
        return objects, stream

    return start


def start_deployments(network, objects):
    pods = {one["metadata"]["name"]: one["spec"]["template"] for one in objects["Deployment"]}
    for service in objects["Service"]:
        (name,) = (
            name
            for name, pod in pods.items()
            if service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
        )
        network.addresses[service["metadata"]["name"]] = network.addresses[name]
    for name, pod in pods.items():
        network.start_pod(name, pod)
    for name, pod in pods.items():
        network.probe_pod(name, pod)


def check_calls_and_stream(address, token, stream, captioner):
    with Client(f"{address}:50051", token=token) as client:
        assert client.caption(CAT).to_dict() == captioner.caption(CAT).to_dict()
    assert urllib3.request("GET", f"http://{address}:8080/metrics").status == (401 if token else 200)
    stream.send_photos(6)
    stream.check_photos(6, captioner)


@pytest.mark.parametrize("variant", ["workers", "stages"])
def test_the_charts_deployments(variant, install, network, captioner):
    objects, stream = install(variant)
    start_deployments(network, objects)
    check_calls_and_stream(network.addresses["ekphra"], network.secrets["ekphra-token"]["token"], stream, captioner)
    for process in network.processes.values():
        process.terminate()
    assert {process.wait(45) for process in network.processes.values()} == {0}


def test_the_chart_on_an_outside_broker_and_an_object_store(install, network, s3):
    objects, stream = install("outside-kafka")
    stream.create({"catalogue": {}, "captions": {}})
    network.secrets["aws-credentials"] = s3.env
    start_deployments(network, objects)
    stream.send([(None, json.dumps({"sku": 7, "image": {"url": "s3://photos/shop/cat 1.png"}}).encode())], "catalogue")
    (result,) = stream.results(1, "captions")
    assert result.id == "7" and " cat" in result.caption


def test_the_charts_rayservice(install, network, captioner, request):
    objects, stream = install("ray", "--set", "ray.stages.encoder.min=1,ray.stages.all.max=1")
    spec, agent, dashboard = objects["RayService"][0]["spec"], free_port(), free_port()
    head, (nodes, gateways) = (spec["rayClusterConfig"][part] for part in ("headGroupSpec", "workerGroupSpecs"))
    with RayNodes(  # what follows is KubeRay's part
        head["rayStartParams"] | {"include-dashboard": True, "dashboard-port": dashboard},
        nodes["rayStartParams"] | {"dashboard-agent-listen-port": agent},
    ) as cluster:
        probe = nodes["template"]["spec"]["containers"][0]["readinessProbe"]["httpGet"]
        wait_for(lambda: answers(f"http://127.0.0.1:{agent}{probe['path']}"))
        url, login = f"http://127.0.0.1:{dashboard}/api/serve/applications/", f"Bearer {cluster.token}"
        config = yaml.safe_load(spec["serveConfigV2"])
        assert urllib3.request("PUT", url, json=config, headers={"authorization": login}, timeout=120).status == 200
        # The gateway shares the head's node. This stand-in for `ray start` fails if it is left to block,
        # and the port that KubeRay would give it for metrics is taken, as it would be.
        metrics = network.addresses["gateway"], int(gateways["rayStartParams"].get("metrics-export-port", 8080))
        request.addfinalizer(socket.create_server(metrics).close)
        network.start_pod(
            "gateway", gateways["template"], cluster.env | {"KUBERAY_GEN_RAY_START_CMD": "sleep 0 --block"}
        )
        network.probe_pod("gateway", gateways["template"])
        token = network.secrets["ekphra-token"]["token"]
        check_calls_and_stream(network.addresses["gateway"], token, stream, captioner)


def test_the_compose_file(network, captioner, tmp_path):
    command = [program("docker-compose"), "-f", REPOSITORY / "docker/compose.yaml", "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command))["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    addresses = {name: network.addresses[name] for name in services}

    def healthy(name):
        _, *check = (network.local(word, name) for word in services[name]["healthcheck"]["test"])
        check = [sys.executable if word == "python" else word for word in check]
        return subprocess.run(check, capture_output=True).returncode == 0

    network.aliases |= {"/var/lib/kafka/data": "data", "127.0.0.1:9092": f"{addresses['kafka']}:9092"}
    settings = {  # as Apache's image reads its variables
        name.removeprefix("KAFKA_").lower().replace("_", "."): network.local(value, "kafka")
        for name, value in services["kafka"]["environment"].items()
    }
    with Broker(tmp_path, 0, (), **settings):
        assert healthy("kafka")
        ours = [name for name in services if name != "kafka"]
        for name in ours:
            network.start(name, ["ekphra", *services[name]["command"]], services[name]["environment"])
        for name in ours:
            network.wait(name, lambda name=name: healthy(name))
        stream = Stream(f"{addresses['kafka']}:9092", prefix="ekphra")
        check_calls_and_stream(addresses["gateway"], None, stream, captioner)
