"""Runs what the chart and the compose file describe as local processes, each on a loopback address of its own."""

import base64
import itertools
import os
import random
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import urllib3
import yaml

from scripts.processes import kill_tree, wait_for
from tests.support.common import REPOSITORY, program

CHART = REPOSITORY / "k8s"
VARIANTS = sorted(path.stem.removeprefix("values-") for path in CHART.glob("values-*.yaml"))


def helm(variant, *options):
    command = [program("helm"), "template", "ekphra", CHART, "-f", CHART / f"values-{variant}.yaml", *options]
    return subprocess.run(command, capture_output=True, text=True)


def render(variant, *options):
    """The objects, by kind."""
    done, objects = helm(variant, *options), defaultdict(list)
    assert done.returncode == 0, done.stderr
    for one in filter(None, yaml.safe_load_all(done.stdout)):
        objects[one["kind"]].append(one)
    return objects


def answers(url):
    try:
        return urllib3.request("GET", url, retries=False, timeout=5).status == 200
    except urllib3.exceptions.HTTPError:
        return False


class Network:
    """Stands in for a container network, its names, its Secrets and its volumes."""

    def __init__(self, folder):
        self.folder, self.processes, self.aliases, self.secrets = folder, {}, {}, {}
        block, hosts = f"127.{random.randrange(1, 255)}.{random.randrange(255)}", itertools.count(1)
        self.addresses = defaultdict(lambda: f"{block}.{next(hosts)}")

    def local(self, text, name):
        """A setting of the container `name`, in this machine's terms."""
        for remote, here in self.aliases.items():
            text = text.replace(remote, str(here))
        text = re.sub(r"0\.0\.0\.0|localhost", self.addresses[name], text)
        return re.sub(r"[\w-]+(?=:\d)", lambda host: self.addresses.get(host[0], host[0]), text)

    def start(self, name, command, env):
        env = {key: self.local(str(value), name) for key, value in env.items()}
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        with (self.folder / f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(command, env=os.environ | env, stdout=log, stderr=log)

    def wait(self, name, probe):
        wait_for(lambda: self.processes[name].poll() is not None or probe(), 300)
        assert self.processes[name].poll() is None

    def add_secrets(self, objects):
        for secret in objects["Secret"]:
            decoded = {key: base64.b64decode(value).decode() for key, value in secret.get("data", {}).items()}
            self.secrets[secret["metadata"]["name"]] = decoded | secret.get("stringData", {})

    def start_pod(self, name, pod, env=()):
        (container,) = pod["spec"]["containers"]
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        for mount in container["volumeMounts"]:
            if secret := volumes[mount["name"]].get("secret"):
                for item in secret["items"]:
                    file = self.aliases[f"{mount['mountPath']}/{item['path']}"] = self.folder / f"{name}-{item['path']}"
                    file.write_text(self.secrets[secret["secretName"]][item["key"]])
        env = dict(env)
        for source in container.get("envFrom", []):
            env |= self.secrets[source["secretRef"]["name"]]
        for variable in container["env"]:
            source = variable.get("valueFrom", {}).get("secretKeyRef")
            env[variable["name"]] = self.secrets[source["name"]][source["key"]] if source else variable["value"]
        self.start(name, container["command"], env)

    def probe_pod(self, name, pod):
        (container,) = pod["spec"]["containers"]
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        for kind in ("startupProbe", "livenessProbe", "readinessProbe"):
            get = container[kind]["httpGet"]
            self.wait(name, lambda get=get: answers(f"http://{self.addresses[name]}:{ports[get['port']]}{get['path']}"))

    def close(self):
        for name, process in self.processes.items():
            kill_tree(process)
            print(name, (self.folder / f"{name}.log").read_text()[-2000:])
