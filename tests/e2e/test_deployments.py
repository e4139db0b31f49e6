"""Passes the policy files, arguments and variables of the Kubernetes and Compose examples to the real program."""
import re
from contextlib import closing

import pytest
import yaml

from parts.penstock import PROGRAM, Client, run
from parts.process import ROOT, Process, free_port
from parts.redis_admin import limit_keys
from parts.redis_server import RedisServer

VERSION = run("--version").stdout.split()[1]
SECRET = {"api-token": "for-the-api", "admin-token": "for-the-admin"}
FORWARDED = {"X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/", "X-Forwarded-For": "192.0.2.1",
             "X-Penstock-Token": SECRET["api-token"]}


@pytest.fixture
def redis(running, tmp_path):
    return running(RedisServer(tmp_path))


@pytest.fixture
def launch(running, tmp_path, app):
    """Runs a container's arguments on loopback. Returns the process, and the real port for each of the container's."""
    def start(arguments, variables, mount, files):
        for name, text in files.items():
            # A busy machine must reach neither the store's timeout nor the end of the delay.
            policy = yaml.safe_load(text)
            policy.setdefault("store", {})["timeout"] = "20s"
            if "server" in policy:
                policy["server"]["drain_delay"] = "10min"
            (tmp_path / name).write_text(yaml.safe_dump(policy, sort_keys=False))
        arguments = [word.replace(mount, str(tmp_path)) for word in arguments]
        # On the container's own addresses, `check` also proves that each listener has the token that it needs.
        checked = run("check", *arguments[1:], env=variables)
        assert (checked.returncode, checked.stderr) == (0, "")

        ports = {int(word.split(":")[1]): free_port() for word in arguments if word.startswith("0.0.0.0:")}
        moves = {f"0.0.0.0:{old}": f"127.0.0.1:{new}" for old, new in ports.items()}
        moves["http://127.0.0.1:3000"] = app.url
        command = [PROGRAM, *(moves.get(word, word) for word in arguments)]
        server = running(Process(command, tmp_path / "log", variables))
        server.wait_until(lambda: " ready, with " in server.log(), "Penstock to be ready")
        return server, ports
    return start


def status(port, path, headers=None):
    with closing(Client(port)) as client:
        return client.request("GET", path, headers=headers)[0]


def seconds(text):
    return int(text.removesuffix("s"))


@pytest.mark.parametrize("manifest, path", [("shared-service.yaml", "/v1/auth"), ("sidecar.yaml", "/")])
def test_a_kubernetes_manifest_limits_passes_its_probes_and_drains(manifest, path, launch, redis):
    objects = {item["kind"]: item for item in yaml.safe_load_all((ROOT / "examples/kubernetes" / manifest).read_text())}
    template = objects["Deployment"]["spec"]["template"]
    pod, files = template["spec"], objects["ConfigMap"]["data"]
    [container] = [item for item in pod["containers"] if item["name"] == "penstock"]
    [mount], [volume], [exposed] = container["volumeMounts"], pod["volumes"], objects["Service"]["spec"]["ports"]
    policy = yaml.safe_load(files["policy.yaml"])
    assert container["image"].endswith(f"/penstock:{VERSION}")
    assert (volume["name"], volume["configMap"]["name"]) == (mount["name"], objects["ConfigMap"]["metadata"]["name"])
    assert objects["Service"]["spec"]["selector"] == template["metadata"]["labels"]
    assert container["resources"]["limits"].keys() == {"cpu", "memory"}
    assert policy["store"]["instances"] == objects["Deployment"]["spec"]["replicas"]
    delay = seconds(policy["server"]["drain_delay"])
    assert 0 < delay < pod["terminationGracePeriodSeconds"] - seconds(policy["server"]["drain_timeout"])

    secret = SECRET | {"store-url": redis.url}
    variables = {item["name"]: secret[item["valueFrom"]["secretKeyRef"]["key"]] for item in container["env"]}
    server, ports = launch(container["args"], variables, mount["mountPath"], files)
    named = {item["name"]: ports[item["containerPort"]] for item in container["ports"]}

    def probe(name):
        return status(named[container[name]["httpGet"]["port"]], container[name]["httpGet"]["path"])

    def ask(address):
        return status(named[exposed["targetPort"]], path, FORWARDED | {"X-Forwarded-For": address})

    assert (probe("readinessProbe"), probe("livenessProbe")) == (200, 200)
    assert [ask("192.0.2.1") for _ in range(101)] == [200] * 100 + [429]
    assert len(limit_keys(redis.port)) == 1
    server.child.terminate()
    server.wait_until(lambda: probe("readinessProbe") == 503, "the readiness probe to fail")
    assert (probe("livenessProbe"), ask("192.0.2.2")) == (200, 200)
    assert server.stop() == 0


def test_the_compose_file_limits_on_its_redis(launch, redis):
    folder = ROOT / "examples/compose"
    services = yaml.safe_load((folder / "compose.yaml").read_text())["services"]
    service = services["penstock"]
    assert service["image"] == f"penstock:{VERSION}"
    assert (folder / service["build"]["context"] / service["build"]["dockerfile"]).is_file()
    assert service["environment"]["PENSTOCK_STORE"] == "redis://redis:6379" and "redis" in services
    variables = {name: re.sub(r"\$\{.*\}", "a-token", value) for name, value in service["environment"].items()}
    [(source, mount, _)] = [volume.split(":") for volume in service["volumes"]]
    files = {file.name: file.read_text() for file in (folder / source).iterdir()}

    _, ports = launch(service["command"], variables | {"PENSTOCK_STORE": redis.url}, mount, files)

    assert {int(published.split(":")[-1]) for published in service["ports"]} == ports.keys()
    with closing(Client(ports[8080])) as client:
        answers = [client.request("POST", "/v1/check", '{"policies": ["demo"], "attributes": {"tenant": "acme"}}',
                                  {"X-Penstock-Token": "a-token"})[2] for _ in range(6)]
    assert [answer.startswith(b'{"allowed":true') for answer in answers] == [True] * 5 + [False]
    assert len(limit_keys(redis.port)) == 1
