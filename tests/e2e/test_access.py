"""Who may use a listener. Addresses beyond loopback go only to `penstock check`, which opens nothing."""
import http.client
import json
import ssl
import subprocess
from contextlib import closing

import pytest

from parts.penstock import run
from parts.process import program
from parts.wire import Wire

POLICY = {"policies": {"api": {"per": "global", "limits": {"slow": "5/300d"}}}, "always": ["api"]}
CHECK = '{"policies": ["api"]}'
FORWARDED = {"X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/", "X-Forwarded-For": "203.0.113.7"}


def listening(name="api", **settings):
    return POLICY | {"listen": {name: settings}}


@pytest.fixture
def check(tmp_path):
    def validate(policy, *flags, env=None):
        (tmp_path / "policy.yaml").write_text(json.dumps(policy))
        return run("check", "-c", tmp_path / "policy.yaml", *flags, env=env)
    return validate


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """An authority with a server and a client, and a stranger who signed for itself."""
    folder = tmp_path_factory.mktemp("pki")
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    for name, options in [("ca", ["-addext", "keyUsage=keyCertSign"]), ("stranger", []), ("client", signed),
                          ("server", [*signed, "-addext", "subjectAltName=IP:127.0.0.1"])]:
        subprocess.run([program("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
                        "-nodes", "-days", "2", "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt",
                        *options], cwd=folder, check=True, capture_output=True)
    return folder


def tls(pki, **files):
    files = {"cert_file": "server.crt", "key_file": "server.key"} | files
    return {key: str(pki / name) for key, name in files.items()}


def remaining_over_tls(penstock, pki, identity=None):
    context = ssl.create_default_context(cafile=pki / "ca.crt")
    if identity:
        context.load_cert_chain(pki / f"{identity}.crt", pki / f"{identity}.key")
    with closing(http.client.HTTPSConnection("127.0.0.1", penstock.port(), context=context, timeout=30)) as connection:
        connection.request("POST", "/v1/check", CHECK)
        return json.load(connection.getresponse())["limits"][0]["remaining"]


def test_without_the_token_nothing_is_decided(serve):
    penstock = serve(listening(token="sesame"))
    client = penstock.client()
    wrong = [{"X-Penstock-Token": token} for token in ("", "sesam", "sesame1", "SESAME")]
    for headers in [{}, {"Authorization": "Bearer sesame"}, *wrong]:
        for path in ("/v1/check", "/v1/auth"):
            status, _, body = client.request("POST", path, CHECK, FORWARDED | headers)
            assert (status, json.loads(body)["error"]) == (401, "unauthorized")
        status, answer, _ = client.request("GET", "/v1/auth/nginx", headers=FORWARDED | headers)
        assert (status, answer["X-Penstock-Status"]) == (403, "401")
    status, headers, _ = client.request("GET", "/v1/auth", headers=FORWARDED | {"X-Penstock-Token": "sesame"})
    assert (status, headers["X-RateLimit-Remaining"]) == (200, "4")
    assert "sesame" not in penstock.log()


@pytest.mark.parametrize("source", ["token_file", "token_env", "PENSTOCK_API_TOKEN"])
def test_a_token_from_outside_the_file(serve, tmp_path, source):
    (tmp_path / "token").write_text("sesame\n")
    settings, env = {"token_file": ({"token_file": str(tmp_path / "token")}, {}),
                     "token_env": ({"token_env": "SECRET"}, {"SECRET": "sesame"}),
                     "PENSTOCK_API_TOKEN": ({"token": "other"}, {"PENSTOCK_API_TOKEN": "sesame"})}[source]
    with closing(serve(listening(**settings), env=env).client()) as client:
        assert [client.request("POST", "/v1/check", CHECK, {"X-Penstock-Token": token})[0]
                for token in ("other", "sesame")] == [401, 200]


def test_each_listener_has_its_own_token_and_probes_need_none(serve):
    penstock = serve(POLICY, env={"PENSTOCK_API_TOKEN": "for-api", "PENSTOCK_ADMIN_TOKEN": "for-admin"})
    api, admin = penstock.client(), penstock.client("admin")
    assert api.request("GET", "/healthz")[0] == admin.request("GET", "/healthz")[0] == 200
    assert api.request("POST", "/v1/check", CHECK, {"X-Penstock-Token": "for-admin"})[0] == 401
    assert [admin.request("POST", "/v1/check", CHECK, {"X-Penstock-Token": token})[0]
            for token in ("for-api", "for-admin")] == [401, 404]


@pytest.mark.parametrize("name", ["api", "admin"])
@pytest.mark.parametrize("address", ["0.0.0.0:8080", "[::]:8080", "192.0.2.1:8080"])
def test_an_open_listener_beyond_loopback_is_refused(check, name, address):
    for result in (check(listening(name, address=address)), check(POLICY, f"--{name}", address),
                   check(POLICY, env={f"PENSTOCK_{name.upper()}": address})):
        assert result.returncode == 1
        assert f"{name} would listen on {address}" in result.stderr and "insecure: true" in result.stderr


@pytest.mark.parametrize("address", ["127.0.0.1:8080", "localhost:8080", "[::1]:8080", "unix:/run/penstock.sock"])
def test_a_local_listener_needs_nothing(check, address):
    result = check(listening(address=address))
    assert (result.returncode, result.stderr) == (0, "")


def test_what_permits_a_listener_beyond_loopback(check, pki):
    def passes(env=None, **settings):
        return check(listening(address="0.0.0.0:8080", **settings), env=env).returncode == 0

    assert passes(token="sesame")
    assert passes(env={"PENSTOCK_API_TOKEN": "sesame"})
    assert passes(insecure=True)
    assert passes(tls=tls(pki, ca_file="ca.crt"))
    assert not passes(tls=tls(pki))
    assert not passes(insecure=False)
    assert not passes(token="")
    assert not passes(token_env="PENSTOCK_UNSET")
    assert not passes(env={"PENSTOCK_API_TOKEN": ""})
    assert not passes(env={"PENSTOCK_ADMIN_TOKEN": "sesame"})


def test_a_tls_listener_takes_no_plain_http(serve, pki):
    penstock = serve(listening(tls=tls(pki)))
    with Wire(penstock.port()) as wire:
        wire.send(f"POST /v1/check HTTP/1.1\r\nContent-Length: {len(CHECK)}\r\n\r\n{CHECK}".encode())
        wire.ends()  # Waits for the close, or for the first byte of an alert.
    assert remaining_over_tls(penstock, pki) == 4


def test_only_the_authoritys_clients_get_in(serve, pki):
    penstock = serve(listening(tls=tls(pki, ca_file="ca.crt")))
    assert remaining_over_tls(penstock, pki, "client") == 4
    for identity in (None, "stranger"):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            remaining_over_tls(penstock, pki, identity)
    assert remaining_over_tls(penstock, pki, "client") == 3


@pytest.mark.parametrize("files", [{"key_file": "client.key"}, {"cert_file": "absent.crt"}, {"ca_file": "absent.crt"}],
                         ids=["another's key", "no certificate", "no authority"])
def test_unusable_tls_files_stop_the_start(tmp_path, pki, files):
    (tmp_path / "policy.yaml").write_text(json.dumps(listening(tls=tls(pki, **files))))
    result = run("serve", "-c", tmp_path / "policy.yaml", "--api", "127.0.0.1:0", "--admin", "off")
    [name] = files.values()
    assert result.returncode == 1 and name in result.stderr
