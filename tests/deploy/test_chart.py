"""The chart's objects, before a real API server and the schemas of what they configure."""

import json
import re
import subprocess
from contextlib import ExitStack
from importlib.metadata import version

import pytest
import trustme
import yaml
from prometheus_client.metrics import MetricWrapperBase

from ekphra.models.model import Model
from ekphra_services import telemetry
from ekphra_services.cli.serve import serve
from ekphra_services.kafka import admin
from ekphra_services.kafka.settings import Cluster, Route
from scripts.broker import free_port
from scripts.processes import wait_for
from tests.support.common import program
from tests.support.containers import CHART, VARIANTS, answers, helm, render

DRAINING = ["--set-json", 'draining=[{"name": "old", "fingerprint": "0123456789ab", "tag": "old"}]']
LARGER_MODEL = ["--set", "largerModel.url=http://vllm:8000/v1,largerModel.name=qwen,largerModel.keySecret=vllm"]


@pytest.fixture(scope="module")
def kubectl(shared, tmp_path_factory):
    """Its namespace enforces the restricted level of pod security."""
    folder, authority, port = tmp_path_factory.mktemp("kubernetes"), trustme.CA(), free_port()
    store, peers = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "own.pem")
    (folder / "tokens").write_text("token,admin,admin,system:masters\n")
    etcd = [f"--listen-client-urls={store}", f"--advertise-client-urls={store}", f"--listen-peer-urls={peers}"]
    api = [f"--etcd-servers={store}", f"--secure-port={port}", "--token-auth-file=tokens", "--authorization-mode=RBAC"]
    api += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]
    api += ["--service-cluster-ip-range=10.0.0.0/24", "--service-account-issuer=test"]
    files = ("tls-cert", "tls-private-key", "service-account-key", "service-account-signing-key")
    api += [f"--{name}-file=own.pem" for name in files]

    def run(*arguments, text=None):
        login = [f"--server=https://127.0.0.1:{port}", "--certificate-authority=ca.pem", "--token=token"]
        command = [program("kubectl"), "--kubeconfig=/dev/null", "--cache-dir=cache", *login, *arguments]
        return subprocess.run(command, input=text, cwd=folder, capture_output=True, text=True)

    with ExitStack() as stack:
        for command in ([program("etcd"), *etcd], [program("kube-apiserver"), *api]):
            process = stack.enter_context(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            wait_for(lambda: answers(f"{store}/health"))
        level = "pod-security.kubernetes.io/enforce=restricted"
        wait_for(lambda: run("label", "namespace", "default", level).returncode == 0)
        run("apply", "--server-side", "-f", shared / "crds").check_returncode()
        wait_for(lambda: run("wait", "--for=condition=established", "crd", "--all").returncode == 0, 60)
        for account in ("default", "ekphra"):
            run("create", "serviceaccount", account).check_returncode()
        yield run


def pods(objects):
    yield from (deployment["spec"]["template"] for deployment in objects["Deployment"])
    for one in objects["RayService"] + objects["RayJob"]:
        cluster = one["spec"].get("rayClusterConfig") or one["spec"]["rayClusterSpec"]
        yield from (group["template"] for group in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]])


def variables(pod):
    return {one["name"]: one.get("value") for one in pod["spec"]["containers"][0].get("env", [])}


@pytest.mark.parametrize(
    "arguments",
    [
        *([variant] for variant in VARIANTS),
        ["stages", *DRAINING, "--set", "keda.enabled=false,kafka.inputTopic=My_Topic,kafka.strimzi.replicas=1"],
        ["outside-kafka", *LARGER_MODEL, "--set", "kafka.sasl=OAUTHBEARER"],
        ["ray", "--set", "ray.nodes.gpus=1,kafka.servers=broker:9092"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_an_api_server_takes_every_object_and_admits_every_pod(kubectl, arguments):
    objects = render(*arguments)
    bare = [
        pod | {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"p{n}"}} for n, pod in enumerate(pods(objects))
    ]
    text = helm(*arguments).stdout + "---\n" + yaml.safe_dump_all(bare)
    done = kubectl("apply", "--server-side", "--dry-run=server", "--validate=strict", "-f", "-", text=text)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("\n") == sum(map(len, objects.values())) + len(bare) > len(bare) > 0
    known = {option.envvar for option in serve.params} | {"EKPHRA_CACHE"}
    known.add("EKPHRA_VLM_KEY")
    assert {name for pod in bare for name in variables(pod)} <= known


def test_that_server_refuses_an_unknown_field_and_a_root_pod(kubectl):
    objects = render("workers")
    scaled, pod = objects["ScaledObject"][0], next(pods(objects)) | {"apiVersion": "v1", "kind": "Pod"}
    scaled["spec"]["maxReplicas"], pod["spec"]["securityContext"]["runAsUser"], pod["metadata"]["name"] = 3, 0, "root"
    done = kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", text=yaml.safe_dump_all([scaled, pod]))
    assert "maxReplicas" in done.stderr and "runAsUser=0" in done.stderr


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("workers.replicas=3", "replicas"),
        ("kafka.partitions=4", "over kafka.partitions"),
        ("kafka.sasl=PLAIN", "saslSecret"),
    ],
)
def test_wrong_values_are_named(setting, cause):
    assert cause in helm("workers", "--set", setting).stderr


def test_the_chart_names_this_releases_model_and_versions():
    values, chart = (yaml.safe_load((CHART / name).read_text()) for name in ("values.yaml", "Chart.yaml"))
    assert values["model"]["fingerprint"] == Model.load().fingerprint
    assert values["ray"]["version"] == version("ray")
    assert values["image"]["tag"] == f"{chart['appVersion']}-cpu" == f"{version('ekphra')}-cpu"


@pytest.mark.parametrize(("use", "variable"), [("doubtful", "EKPHRA_ESCALATE"), ("always", "EKPHRA_DECODER")])
def test_a_larger_models_key_comes_from_its_secret(use, variable):
    objects = render("workers", *LARGER_MODEL, "--set", f"largerModel.use={use}")
    (pod,) = pods(objects)
    assert variables(pod)[variable] == "http://vllm:8000/v1#qwen"
    key = {"name": "EKPHRA_VLM_KEY", "valueFrom": {"secretKeyRef": {"name": "vllm", "key": "key"}}}
    assert key in pod["spec"]["containers"][0]["env"]
    assert any(topic["spec"]["topicName"].endswith(".escalation") for topic in objects["KafkaTopic"])


def test_what_gives_the_volumes_their_cluster_outlives_the_release():
    objects = render("workers")
    kept = objects["Kafka"] + objects["KafkaNodePool"] + objects["KafkaTopic"]
    assert {one["metadata"]["annotations"]["helm.sh/resource-policy"] for one in kept} == {"keep"}


def test_escalating_adds_its_topic():
    topics = render("workers", "--set", "options.escalate=http://127.0.0.1:9/v1")["KafkaTopic"]
    settings = {topic["spec"]["topicName"]: topic["spec"]["config"] for topic in topics}
    assert settings[Route(Cluster("")).before("escalation", Model.load().id)] == admin.HANDOFFS


@pytest.mark.parametrize("input_topic", [None, "catalogue"])
def test_keda_and_strimzi_use_the_workers_own_names_and_settings(input_topic):
    objects = render("stages", *DRAINING, "--set", f"kafka.prefix=shop,kafka.inputTopic={input_topic or ''}")
    route = Route(Cluster("", prefix="shop"), input_topic)
    later = [
        route.before(stage, model)
        for stage in ("detector", "attributes", "decoder")
        for model in (Model.load().id, "old@0123456789ab")
    ]
    triggers = [one["metadata"] for scaled in objects["ScaledObject"] for one in scaled["spec"]["triggers"][1:]]
    watched = {(route.first_group, topic) for topic in route.inputs} | {(topic, topic) for topic in later}
    assert {(one["consumerGroup"], one["topic"]) for one in triggers} == watched
    assert {(one["offsetResetPolicy"], one["sasl"], one["tls"]) for one in triggers} == {
        ("earliest", "scram_sha512", "enable")
    }

    assert {one["scaleToZeroOnInvalidOffset"] for one in triggers} == {"true"}

    wanted = dict.fromkeys(route.inputs, admin.REQUESTS) | dict.fromkeys(later, admin.HANDOFFS)
    wanted |= {route.results: admin.RESULTS, route.dead_letters: admin.DEAD_LETTERS}
    wanted |= {route.retries: admin.RETRIES, route.replays: admin.REPLAYS}
    topics = {topic["spec"]["topicName"]: topic["spec"]["config"] for topic in objects["KafkaTopic"]}
    assert topics.keys() == wanted.keys()
    assert all(settings.items() <= topics[name].items() for name, settings in wanted.items())


def test_an_empty_list_of_peers_lets_nobody_in():
    policies = render("ray", "--set-json", "networkPolicy.clients=[]")["NetworkPolicy"]
    assert {policy["metadata"]["name"] for policy in policies} == {"ekphra-own", "ekphra-monitoring", "ekphra-kuberay"}
    assert all(rule["from"] for policy in policies for rule in policy["spec"]["ingress"])


@pytest.mark.parametrize("gpus", [0, 1])
def test_rays_schema_takes_the_serve_config(gpus):
    from ray.serve.schema import ServeDeploySchema

    from ekphra_services.ray.scaling import plan

    (service,) = render("ray", "--set", f"ray.nodes.gpus={gpus}")["RayService"]
    (application,) = ServeDeploySchema.model_validate(yaml.safe_load(service["spec"]["serveConfigV2"])).applications
    encoder = plan(application.args["stages"], {})["encoder"]
    assert (application.route_prefix, encoder.max, encoder.gpus) == (None, 32, 0.4 * gpus)


def test_prometheus_takes_the_alerts_and_the_dashboards_queries(tmp_path):
    objects, port = render("workers"), free_port()
    rules, panels = (
        objects["PrometheusRule"][0]["spec"],
        json.loads(objects["ConfigMap"][0]["data"]["ekphra.json"])["panels"],
    )
    queries = [target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]]
    rules["groups"].append({"name": "panels", "rules": [{"record": "panel", "expr": query} for query in queries]})
    named = {re.sub("_(total|bucket|sum)$", "", name) for name in re.findall(r"ekphra_\w+", json.dumps(rules))}
    assert named <= {one.describe()[0].name for one in vars(telemetry).values() if isinstance(one, MetricWrapperBase)}
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    (tmp_path / "prometheus.yml").write_text("rule_files: [rules.yaml]")
    with subprocess.Popen([program("prometheus"), f"--web.listen-address=127.0.0.1:{port}"], cwd=tmp_path) as process:
        wait_for(lambda: process.poll() is not None or answers(f"http://127.0.0.1:{port}/-/ready"))
        assert process.poll() is None  # it exits on a rule that it can't parse
        process.kill()
