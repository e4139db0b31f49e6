"""docs/openapi.yaml, held to the server."""
import contextlib
import json
import re
from urllib.parse import urlsplit

import jsonschema
import pytest
import yaml

from parts import envoy
from parts.json_service import JsonService, plain
from parts.process import ROOT
from parts.redis_server import RedisServer

SPEC = yaml.safe_load((ROOT / "docs/openapi.yaml").read_text())
# A server's URL may hold the start of a path.
PATHS = {(server["description"], urlsplit(server["url"]).path + path): item
         for path, item in SPEC["paths"].items() for server in item.get("servers", SPEC["servers"])}
OPERATIONS = {(listener, method.upper(), path): operation
              for (listener, path), item in PATHS.items()
              for method, operation in item.items() if method not in ("servers", "parameters")}
POLICY = {
    "store": {"timeout": "20s"},
    "policies": {
        "api": {"per": "tenant", "limits": {"all": {"rate": "5/30d", "block": "1h"}},
                "overrides": [{"when": {"plan": "pro"}, "limits": {"all": "50/30d"}}]},
        "trial": {"per": "tenant", "mode": "shadow", "limits": {"all": "9/30d"}},
        "site": {"per": "ip", "on_store_error": "deny", "limits": {"all": "1/30d"}}},
    "routes": [{"match": "/**", "policies": ["site"]}]}
ACME = {"attributes": {"tenant": "acme"}}
CHECK = {"policies": ["api"], **ACME}
FORWARDED = {"X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/", "X-Forwarded-For": "203.0.113.7"}
BODIES = {"/v1/check": CHECK, "/v1/overrides": {**ACME, "policy": "api", "limits": "unlimited"},
          "/v1/overrides/remove": {**ACME, "policy": "api"}, "/v1/settle": {"ticket": "none"},
          "/v1/renew": {"ticket": "none", "hold": "1h"},
          "/json": envoy.request("ip=203.0.113.9", domain="site")}


def body_for(listener, path):
    return BODIES.get(path, CHECK if listener == "api" else ACME)


def resolve(node):
    """What a reference names, or else the node."""
    if "$ref" not in node:
        return node
    _, _, kind, name = node["$ref"].split("/")
    return SPEC["components"][kind][name]


def validator(holder):
    schema = holder["content"]["application/json"]["schema"]
    return jsonschema.Draft202012Validator({**schema, "components": SPEC["components"]})


def nodes(node):
    if isinstance(node, dict):
        yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from nodes(child)


class Audit:
    """Makes calls, and holds each request and answer to the file."""

    def __init__(self, penstock):
        self.penstock, self.succeeded = penstock, set()

    def __call__(self, line, body=None, status=200, headers=None, valid=True):
        listener, method, target = line.split()
        key = listener, method, target.partition("?")[0]
        operation = OPERATIONS[key]
        assert (body is not None) == ("requestBody" in operation)
        if body is not None:
            assert validator(operation["requestBody"]).is_valid(body) == valid, body
        target = target.replace("{target}", "orders/7")
        with contextlib.closing(self.penstock.client(listener)) as client:
            got, fields, answer = client.request(method, target, None if body is None else json.dumps(body), headers)
        assert got == status, (line, answer)
        if got == 200:
            self.succeeded.add(key)
        response = resolve(operation["responses"][str(got)])
        for name, header in response.get("headers", {}).items():
            if header.get("required") or name in fields:
                jsonschema.validate(fields[name], header["schema"])
        if "content" not in response:
            assert answer == b""
            return None
        assert fields.get_content_type() in response["content"]
        if fields.get_content_type() == "text/plain":
            jsonschema.validate(answer.decode(), response["content"]["text/plain"]["schema"])
            return None
        validator(response).validate(json.loads(answer))
        return json.loads(answer)


def test_the_schemas_are_sound_and_strict():
    assert SPEC["openapi"].startswith("3.1.")
    for schema in SPEC["components"]["schemas"].values():
        jsonschema.Draft202012Validator.check_schema(schema)
    for node in nodes(SPEC):
        resolve(node)
        if node.get("type") in ("object", ["object", "null"]):
            assert "additionalProperties" in node, node
            assert "properties" not in node or node["additionalProperties"] is False, node
    for (listener, _, path), operation in OPERATIONS.items():
        servers = PATHS[listener, path].get("servers", SPEC["servers"])
        assert [server["description"] for server in servers] == operation["tags"]


def test_every_operation(serve):
    call = Audit(serve(POLICY))
    for line in ("api GET /healthz", "admin GET /healthz", "admin GET /readyz", "api GET /healthcheck"):
        call(line)
    for status in (200, 429):
        call("api POST /json", BODIES["/json"], status)
    override = envoy.descriptor("a=b", -1, limit={"requests_per_unit": 2, "unit": "WEEK"})
    call("api POST /json", envoy.request(override, domain="site", hitsAddend="2"))

    own = {"limits": [{"key": "user:7", "rate": "5/min", "algorithm": "fixed_window", "anchor": "first_check"}]}
    assert call("api POST /v1/check", own | {"force": True})["limits"][0]["used"] == 1
    for path in ("/v1/usage", "/v1/refund", "/v1/reset"):
        call(f"api POST {path}", own)
    call("api GET /v1/policies")

    ticket = call("api POST /v1/check", {**CHECK, "policies": ["api", "trial"], "hold": "5min", "cost": 2})["ticket"]
    assert call("api POST /v1/renew", {"ticket": ticket, "hold": "1h"})["renewed"] is True
    assert [call("api POST /v1/settle", {"ticket": ticket, "cost": 5})["settled"] for _ in range(2)] == [True, False]
    reasons = [call("api POST /v1/check", {**CHECK, "cost": cost})["reason"] for cost in (6, 1, None)]
    assert (reasons[0], reasons[2]) == ("cost_too_high", "blocked")
    call("api POST /v1/check", {"request": {"method": "GET", "path": "/", "host": "app.test"}, "dry_run": True,
                                "max_delay_ms": 0, "attributes": {"ip": "203.0.113.7", "tenant": 7, "plan": None}})

    for path, refusal, peer in (("/v1/auth", 429, "203.0.113.1"), ("/v1/auth/nginx", 403, "203.0.113.2"),
                                ("/v1/auth/nginx?body=1", 403, "203.0.113.3"),
                                ("/v1/auth/envoy/{target}", 429, "203.0.113.4")):
        for status in (200, refusal):
            call(f"api GET {path}", status=status, headers=FORWARDED | {"X-Forwarded-For": peer})
    call("api GET /v1/auth", status=400)
    call("api GET /v1/auth/nginx", status=403)
    call("api GET /v1/auth/envoy/{target}", status=400)

    def explain(**attributes):
        return call("admin POST /v1/explain", {"attributes": {"tenant": "acme", **attributes}})["limits"][0]

    assert (explain()["block"]["by"], explain(plan="pro")["source"]["kind"]) == ("limit", "file")
    call("admin POST /v1/block", {**ACME, "policy": "api", "for": "2h", "note": "abuse"})
    for limits in ({"all": "7/30d"}, {"all": {"rate": "7/30d", "burst": 3}}, "unlimited"):
        call("admin POST /v1/overrides", {**ACME, "policy": "api", "limits": limits, "for": "1h", "note": "trial"})
        assert (explain()["block"]["by"], explain()["source"]["kind"]) == ("operator", "live")
    entries = call("admin GET /v1/overrides?policy=api&after=")["overrides"]
    assert [entry["kind"] for entry in entries] == ["block", "override"]
    assert call("admin POST /v1/overrides/remove", {"id": entries[1]["id"]})["overrides"] == entries[1:]
    call("admin POST /v1/overrides/remove", {**ACME, "policy": "api", "limit": "all"})
    assert all(call("admin POST /v1/unblock", {**ACME, "policy": "api"}).values())
    call("admin POST /v1/reset", {**ACME, "policy": "api", "limit": "all"})
    call("admin GET /metrics")
    [refusal, *_] = call("admin GET /v1/refusals")["refusals"]
    assert refusal in call("admin POST /v1/explain", {"subject": refusal["context"]})["refusals"]
    assert call("admin POST /v1/explain", {"query": "acme"})["context"] == "tenant=acme"
    assert all(call("admin GET /v1/status")[rows] for rows in ("policies", "limits", "most_refused"))
    assert call.succeeded == set(OPERATIONS)


def test_a_decision_with_a_chosen_refusal(serve):
    call = Audit(serve(POLICY | {"refusal": {"format": "problem", "status": 402}}))
    decision = call("api POST /v1/check", {**CHECK, "cost": 6})
    assert (decision["status"], decision["custom_body"]) == (402, True)


def test_units_overage_events_and_named_stores(running, serve, tmp_path):
    receiver = running(JsonService(lambda _: plain({})))
    quota = {"rate": "10/30d", "algorithm": "fixed_window", "anchor": "first_check", "unit": "tokens"}
    call = Audit(serve({
        "stores": {"home": {"url": running(RedisServer(tmp_path)).url, "timeout": "20s"}, "process": "memory"},
        "events": {"url": receiver.url},
        "policies": {"api": {"per": "tenant", "store": "home", "limits": {
            "capped": quota | {"overage": 5, "notify": ["80%"]}, "open": quota | {"overage": "unlimited"}}}}}))
    own = [quota | {"key": "k", "overage": overage, "notify": [500, "600%"], "name": str(overage)}
           for overage in (5, "unlimited")]
    decision = call("api POST /v1/check", {**CHECK, "limits": own, "cost": {"tokens": 12}, "hold": "1h"})
    assert [(entry["unit"], entry["overage_used"]) for entry in decision["limits"]] == [("tokens", 2)] * 4
    assert call("api POST /v1/settle", {"ticket": decision["ticket"], "cost": {"tokens": 13}})["settled"]
    call("api POST /v1/usage", {**CHECK, "cost": []})
    assert [entry["overage"] for entry in call("admin POST /v1/explain", ACME)["limits"]] == [5, "unlimited"]
    assert "home" in [store["name"] for store in call("admin GET /v1/status")["store"]["others"]]
    receiver.wait_for_calls(1)
    validator(SPEC["webhooks"]["threshold"]["post"]["requestBody"]).validate(receiver.calls[0].json())


def test_what_the_schemas_refuse_the_server_refuses(serve):
    call = Audit(serve(POLICY))
    for (listener, method, path), operation in OPERATIONS.items():
        if "requestBody" in operation:
            for body in ({}, [], {**body_for(listener, path), "colour": "red"}):
                call(f"{listener} {method} {path}", body, 400, valid=False)
    for wrong in ({"cost": 0}, {"cost": 10**12 + 1}, {"attributes": {"tenant": True}}, {"hold": True},
                  {"cost": {"requests": -1}}, {"cost": {"requests": "1"}}, {"cost": [1]},
                  {"request": {"method": "GET", "path": "/"}}):
        call("api POST /v1/check", CHECK | wrong, 400, valid=False)


@pytest.mark.parametrize("status", [401, 403])
def test_refusals_of_access(serve, status):
    tokens = {"PENSTOCK_API_TOKEN": "a" * 32, "PENSTOCK_ADMIN_TOKEN": "b" * 32}
    call = Audit(serve(POLICY, env=tokens if status == 401 else {}))
    for (listener, method, path), operation in OPERATIONS.items():
        if str(status) in operation["responses"]:
            body = body_for(listener, path) if method == "POST" else None
            call(f"{listener} {method} {path}", body, status, {"Origin": "https://other.example"})


def test_answers_without_a_store(running, serve, tmp_path):
    redis = running(RedisServer(tmp_path))
    call = Audit(serve(POLICY, "--store", redis.url))
    ticket = call("api POST /v1/check", {**CHECK, "hold": "5min"})["ticket"]
    redis.kill()
    assert call("api POST /v1/check", {"policies": ["site"], "attributes": {"ip": "203.0.113.7"}})["status"] == 503
    call("api GET /v1/auth", status=503, headers=FORWARDED)
    call("api POST /v1/settle", {"ticket": ticket, "cost": 2}, 503)
    call("api POST /v1/renew", {"ticket": ticket, "hold": "1h"}, 503)
    call("api POST /v1/usage", CHECK, 503)
    call("admin POST /v1/explain", ACME, 503)
    call("admin POST /v1/reset", ACME, 503)
    call("admin GET /readyz")
    call("admin GET /v1/status")


@pytest.mark.parametrize("listener", ["api", "admin"])
def test_every_route_that_a_404_names_is_documented(serve, listener):
    with contextlib.closing(serve(POLICY).client(listener)) as client:
        status, _, answer = client.request("GET", "/nowhere")
    assert status == 404
    validator(SPEC["components"]["responses"]["Error"]).validate(json.loads(answer))
    named = set(re.findall(r"/[\w/]+", json.loads(answer)["message"])) - {"/nowhere"}
    assert named and named <= {path.removesuffix("/{target}") for owner, _, path in OPERATIONS if owner == listener}
