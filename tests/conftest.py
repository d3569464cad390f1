import contextlib
import json
import os
import subprocess
from types import SimpleNamespace

import boto3
import pytest
import trustme
from botocore.exceptions import BotoCoreError, ClientError
from hypothesis import settings
from playwright.sync_api import expect, sync_playwright

import ekphra
from scripts.broker import Broker, free_port
from scripts.processes import Server, wait_for
from tests.support.common import CAT, COFFEE, PHOTOS, REPOSITORY, program

os.environ["OMP_NUM_THREADS"] = "1"  # tests share the cores, and torch's threads spin while they wait for each other

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI allows no skips: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def shared():
    folder = REPOSITORY.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the research data in ../shared is absent")
    return folder


@pytest.fixture(scope="session")
def sample(shared):
    return shared / "data/sample"


@pytest.fixture(scope="session")
def captioner():
    return ekphra.Captioner(device="cpu")


@pytest.fixture
def serve(captioner):
    """Starts servers, which end with the test."""
    started = []

    def start(*options, **keywords):
        started.append(Server(*options, **keywords))
        return started[-1]

    yield start
    for server in started:
        server.kill()
        print(server.log()[-3000:])


@pytest.fixture(scope="session")
def server(captioner):
    with Server("--allow-uri", PHOTOS) as running:
        yield running


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """SeaweedFS with a bucket of photos. Its `env` points a process at it."""
    folder, weed = tmp_path_factory.mktemp("s3"), program("weed")
    identity = {"name": "test", "credentials": [{"accessKey": "key", "secretKey": "secret"}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    arguments = [f"-{name}={port}" for name, port in ports.items()]
    arguments += ["-s3", "-s3.config=s3.json", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    arguments += ["-master.volumeSizeLimitMB=64", "-master.telemetry=false", "-s3.port.iceberg=0"]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    env = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_DEFAULT_REGION": "us-east-1"}
    env |= {"AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in env.items():
            patch.setenv(name, value)
        client = boto3.Session().client("s3")

    def fill():
        with contextlib.suppress(BotoCoreError, ClientError):
            if not client.list_buckets().get("Buckets"):
                client.create_bucket(Bucket="photos")
            objects = {
                "shop/cat 1.png": CAT.read_bytes(),
                "shop/a/coffee.png": COFFEE.read_bytes(),
                "shop/notes.txt": b".",
            }
            return [client.put_object(Bucket="photos", Key=key, Body=body) for key, body in objects.items()]

    with subprocess.Popen([weed, "server", *arguments], cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(fill, 90)
            yield SimpleNamespace(env=env, client=client, port=ports["s3.port"])
        finally:
            process.kill()


@pytest.fixture(scope="session")
def own_broker(tmp_path_factory):
    """It also has a listener that wants TLS and a password."""
    program("java"), program("mvn")
    folder, authority, secure = tmp_path_factory.mktemp("kafka"), trustme.CA(), f"127.0.0.1:{free_port()}"
    authority.cert_pem.write_to_path(folder / "ca.pem")
    leaf = authority.issue_cert("127.0.0.1")
    key = subprocess.check_output([program("openssl"), "pkey"], input=leaf.private_key_pem.bytes())  # as PKCS 8
    (folder / "own.pem").write_bytes(key + leaf.cert_chain_pems[0].bytes())
    settings = {
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": "own.pem",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
        "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": "org.apache.kafka.common.security.oauthbearer."
        'OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";',
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": "org.apache.kafka.common.security.scram."
        "ScramLoginModule required;",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": "org.apache.kafka.common.security.plain.PlainLoginModule "
        'required user_worker="hunter2";',
    }
    broker = Broker(folder, free_port(), (f"SASL_SSL://{secure}",), **settings)
    broker.secure, broker.ca = secure, folder / "ca.pem"
    with broker:
        yield broker


@pytest.fixture(scope="module")
def browser():
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=program("chromium"), args=[*quiet, offline])


@pytest.fixture
def stream(request, serve):
    from tests.support.streams import Stream

    stream = Stream(os.environ.get("EKPHRA_TEST_KAFKA") or request.getfixturevalue("own_broker").address, serve)
    yield stream
    stream.close()
