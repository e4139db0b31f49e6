"""Claims count only from a token that is genuine, current and meant for us. PyJWT writes the tokens."""
import base64
import datetime
import hmac
import json
import time

import jwt
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from parts.echo_app import DOORS, ROOMY, guarded
from parts.penstock import run

SECRET = "0123456789abcdef0123456789abcdef"
KEYS, OTHER_KEYS = ({"HS256": secret, "RS256": rsa.generate_private_key(65537, 2048),
                     "ES256": ec.generate_private_key(ec.SECP256R1())} for secret in (SECRET, SECRET[::-1]))
HOUR = 3600


def b64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def pem(key, form=PublicFormat.SubjectPublicKeyInfo):
    return key.public_key().public_bytes(Encoding.PEM, form)


def certificate(key):
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "issuer")])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, datetime.datetime(2020, 1, 1),
                                      datetime.datetime(2099, 1, 1))
    return builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)


def jwk(algorithm, keys=KEYS, **more):
    key = keys[algorithm] if algorithm == "HS256" else keys[algorithm].public_key()
    writer = jwt.algorithms.get_default_algorithms()[algorithm]
    return json.loads(writer.to_jwk(key)) | more


def jwks(*keys):
    return json.dumps({"keys": keys}).encode()


def token(algorithm="HS256", keys=KEYS, head=None, **claims):
    return jwt.encode({"tenant": "acme"} | claims, keys[algorithm], algorithm, head)


def by_hand(head, secret, claims=b'{"tenant": "acme"}'):
    """What PyJWT refuses to write."""
    signed = f"{b64(json.dumps(head).encode())}.{b64(claims)}"
    return f"{signed}.{b64(hmac.digest(secret, signed.encode(), 'sha256')) if secret else ''}"


def policy(settings, claim="tenant"):
    return {"jwt": settings, "attributes": {"tenant": {"claim": claim}, "plan": {"claim": "plan"}}, "always": ["api"],
            "policies": {"api": {"per": "tenant", "fallback": "ip", "limits": ROOMY,
                                 "overrides": [{"when": {"plan": "pro"}, "limits": {"all": "9000/30d"}}]}}}


@pytest.fixture(params=DOORS)
def start(request, running, tmp_path):
    def started(settings, content=b"", claim="tenant"):
        (tmp_path / "key").write_bytes(content)
        return running(guarded(tmp_path, policy(settings, claim), env={"TOKEN_SECRET": SECRET})).through(request.param)
    return started


def believed(site, text, line="GET /", header="Authorization: Bearer ", tenant="acme"):
    """Whether the tenant is counted. If not, the address must be."""
    before = site.used("api", tenant=tenant), site.used("api", ip="127.0.0.1")
    response = site.send(line, [header + text])
    assert response.status == 200, response.body
    charged = site.used("api", tenant=tenant) - before[0], site.used("api", ip="127.0.0.1") - before[1]
    assert charged in [(1, 0), (0, 1)]
    return charged == (1, 0)


KEY_FILE, JWKS_FILE = {"key_file": "../key"}, {"jwks_file": "../key"}
SOURCES = {
    "secret": ("HS256", {"secret": SECRET}, b""),
    "secret file": ("HS256", {"secret_file": "../key"}, SECRET.encode() + b"\n"),
    "secret variable": ("HS256", {"secret_env": "TOKEN_SECRET"}, b""),
    "RSA PEM": ("RS256", KEY_FILE, pem(KEYS["RS256"])),
    "PKCS1 PEM": ("RS256", KEY_FILE, pem(KEYS["RS256"], PublicFormat.PKCS1)),
    "EC PEM": ("ES256", KEY_FILE, pem(KEYS["ES256"])),
    "PEM from Windows": ("ES256", KEY_FILE, b"\xef\xbb\xbf" + pem(KEYS["ES256"]).replace(b"\n", b"\r\n")),
    "RSA chain": ("RS256", KEY_FILE, certificate(KEYS["RS256"]) + certificate(OTHER_KEYS["RS256"])),
    "EC certificate": ("ES256", KEY_FILE, certificate(KEYS["ES256"])),
} | {f"{algorithm} JWKS": (algorithm, JWKS_FILE, jwks(jwk(algorithm))) for algorithm in KEYS}


@pytest.mark.parametrize("source", SOURCES)
def test_only_the_configured_key_is_believed(start, source):
    algorithm, settings, content = SOURCES[source]
    site = start(settings, content)
    assert [name for name in KEYS if believed(site, token(name))] == [algorithm]
    assert not believed(site, token(algorithm, OTHER_KEYS))
    head, _, signature = token(algorithm, tenant="globex").split(".")
    assert not believed(site, ".".join([head, token().split(".")[1], signature]))


@pytest.mark.parametrize("leeway, slack", [("0s", 0), ("2h", 2 * HOUR)])
def test_exp_and_nbf(start, leeway, slack):
    site, now = start({"secret": SECRET, "leeway": leeway}), int(time.time())
    assert believed(site, token(exp=now - slack + HOUR + 0.5, nbf=now + slack - HOUR))
    for claims in [{"exp": now - slack - 1}, {"nbf": now + slack + HOUR}, {"exp": 0}, {"exp": str(now + HOUR)},
                   {"exp": None}, {"nbf": "0"}]:
        assert not believed(site, token(**claims)), claims


def test_iss_and_aud(start):
    site = start({"secret": SECRET, "issuer": "https://id.example.org", "audience": ["api", "web"]})
    good = {"iss": "https://id.example.org", "aud": "api"}
    assert believed(site, token(**good))
    assert believed(site, token(**good | {"aud": ["other", "web"]}))
    for claims in [{"iss": good["iss"]}, {"aud": "api"}, good | {"iss": good["iss"] + "/"}, good | {"aud": "API"},
                   good | {"aud": []}, good | {"aud": ["other"]}, good | {"aud": 1}]:
        assert not believed(site, token(**claims)), claims


def test_kid_chooses_among_the_signing_keys(start):
    site = start(JWKS_FILE, jwks({"kty": "OKP", "crv": "Ed25519", "x": b64(bytes(32))}, jwk("RS256", kid="old"),
                                 jwk("RS256", OTHER_KEYS, kid="new", use="sig", alg="RS256"),
                                 jwk("ES256", kid="sealing", use="enc")))
    assert believed(site, token("RS256", head={"kid": "old"}))
    assert believed(site, token("RS256", OTHER_KEYS, {"kid": "new"}))
    assert believed(site, token("RS256", OTHER_KEYS))
    assert not believed(site, token("RS256", head={"kid": "new"}))
    assert not believed(site, token("RS256", head={"kid": "unknown"}))
    assert not believed(site, token("ES256", head={"kid": "sealing"}))


def test_a_token_cannot_choose_how_it_is_checked(start):
    public = pem(KEYS["RS256"])
    site = start(KEY_FILE | {"secret": SECRET}, public + pem(KEYS["ES256"]))
    assert all(believed(site, token(name)) for name in KEYS)
    assert believed(site, by_hand({"alg": "HS256"}, SECRET.encode()))
    der = KEYS["RS256"].public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    for text in [*(by_hand({"alg": name}, b"") for name in ["none", "None", "", *KEYS]),
                 *(by_hand(head, SECRET.encode()) for head in
                   [{}, {"alg": "none"}, {"alg": "RS256"}, {"alg": ["HS256"]}, {"alg": "HS256", "crit": ["x"]}]),
                 *(by_hand({"alg": "HS256"}, secret) for secret in [public, public.strip(), der, b"\0"]),
                 by_hand({"alg": "ES256"}, b"") + b64(bytes(64)),
                 jwt.encode({"tenant": "acme"}, KEYS["RS256"], "PS256"),
                 token("RS256", OTHER_KEYS, {"jwk": jwk("RS256", OTHER_KEYS)})]:
        assert not believed(site, text), text


def test_a_malformed_token_is_anonymous(start):
    site = start({"secret": SECRET})
    for text in ["", ".", "..", "a.b.c", "é.é.é", "x" * 5000, token()[:-4], token() + "AAAA", token() + ".x",
                 *(by_hand({"alg": "HS256"}, SECRET.encode(), claims) for claims in [b"", b"[]", b"{", b"[" * 2000])]:
        assert not believed(site, text), text


def test_a_respelled_signature_that_an_app_accepts_is_still_its_tenant(start):
    site, text = start({"secret": SECRET}), token()
    for respelled in [text + "=", text[:-1] + chr(ord(text[-1]) + 1), text[:-9] + "!!!!" + text[-9:]]:
        assert jwt.decode(respelled, SECRET, ["HS256"]) == {"tenant": "acme"}
        assert believed(site, respelled), respelled


def test_a_plan_cannot_be_made_up(start):
    site = start({"secret": SECRET})
    limits = [site.send(headers=[f"Authorization: Bearer {text}"]).headers["X-RateLimit-Limit"]
              for text in [token(plan="pro"), token(), token(keys=OTHER_KEYS, plan="pro"), token(plan="pro", exp=1)]]
    assert limits == ["9000", "5000", "5000", "5000"]


@pytest.mark.parametrize("claim, claims", [("org.id", {"org": {"id": 42}}),
                                           ("https://example.org/org", {"https://example.org/org": "42"})])
def test_nested_and_namespaced_claims(start, claim, claims):
    site = start({"secret": SECRET}, claim=claim)
    assert believed(site, token(**claims), tenant="42")
    assert not believed(site, token(id=42), tenant="42")


def test_a_token_from_elsewhere(start):
    site = start({"secret": SECRET, "from": [{"header": "X-Token"}, {"cookie": "jwt"}, {"query": "access_token"}]})
    assert all(believed(site, token(), header=header) for header in ["X-Token: ", "X-Token: Bearer ", "Cookie: jwt="])
    assert believed(site, "", f"GET /?access_token={token()}")
    assert not believed(site, token())


def test_two_tokens_are_refused(start):
    response = start({"secret": SECRET}).send(headers=["Authorization: Bearer x", f"Authorization: Bearer {token()}"])
    assert (response.status, response.json()["error"]) == (400, "conflicting_field")


BAD_KEYS = {
    "absent": ("key_file", None, "the-key"),
    "empty": ("key_file", b"", "no PEM"),
    "cut short": ("key_file", pem(KEYS["RS256"])[:200], "PEM"),
    "second cut short": ("key_file", pem(KEYS["ES256"]) + pem(KEYS["RS256"])[:200], "damaged"),
    "private": ("key_file", KEYS["ES256"].private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()), "private"),
    "weak": ("key_file", pem(rsa.generate_private_key(65537, 1024)), "2048"),
    "other curve": ("key_file", pem(ec.generate_private_key(ec.SECP384R1())), "P-256"),
    "Ed25519": ("key_file", pem(ed25519.Ed25519PrivateKey.generate()), "not supported"),
    "PEM as JWKS": ("jwks_file", pem(KEYS["ES256"]), "not a JWKS"),
    "no keys": ("jwks_file", jwks(), "no signing key"),
    "off the curve": ("jwks_file", jwks(jwk("ES256", kid="k7", y=b64(bytes(32)))), "k7"),
    "no modulus": ("jwks_file", jwks(jwk("RS256", kid="k8", n="")), "k8"),
    "short secret": ("secret_file", b"hunter2", "32"),
    "PEM as secret": ("secret_file", pem(KEYS["ES256"]), "key_file"),
}


@pytest.mark.parametrize("case", BAD_KEYS)
def test_a_bad_key_is_named_at_start(tmp_path, case):
    setting, content, cause = BAD_KEYS[case]
    if content is not None:
        (tmp_path / "the-key").write_bytes(content)
    (tmp_path / "policy.yaml").write_text(json.dumps(policy({setting: "the-key"})))
    for command in (["check"], ["serve", "--api", "127.0.0.1:0", "--admin", "127.0.0.1:0"]):
        result = run(*command, "-c", tmp_path / "policy.yaml")
        assert result.returncode == 1
        assert "policy.yaml:1:" in result.stderr and cause in result.stderr, result.stderr
        assert "hunter2" not in result.stderr


def test_a_claim_needs_a_key(tmp_path):
    (tmp_path / "policy.yaml").write_text(json.dumps({k: v for k, v in policy({}).items() if k != "jwt"}))
    result = run("check", "-c", tmp_path / "policy.yaml")
    assert result.returncode == 1 and "add a jwt section" in result.stderr
