"""Tests that docs/reference/policy-file.md lists every key that a policy file may have."""
import json
import re

import pytest

from parts.penstock import run
from parts.process import ROOT

PAGE = ROOT / "docs/reference/policy-file.md"
# The files that read the policy file. The last one also reads Envoy's own files, whose keys it declares in another way.
SOURCES = [*sorted((ROOT / "src/config").glob("*.cpp")), ROOT / "src/frontends/envoy/config_files.cpp"]
NO_SUCH_KEY = "qqqqqqqqqqqq"
LIMITS = {"minute": "100/min"}


def policy(**keys):
    return {"policies": {"api": {"limits": LIMITS} | keys}}


# For each kind of map: the page's tables for it, by what follows "Key of", and the place of such a map in a file.
MAPS = {
    "top level": (["the file"], lambda keys: keys),
    "policy": (["a policy"], lambda keys: policy(**keys)),
    "limit": (["a limit"], lambda keys: policy(limits={"minute": keys})),
    "override": (["an override"], lambda keys: policy(overrides=[keys])),
    "override's limit": (["an override's limit"],
                         lambda keys: policy(overrides=[{"when": {"plan": "pro"}, "limits": {"minute": keys}}])),
    "attribute": (["an attribute"], lambda keys: {"attributes": {"tenant": keys}}),
    "source": (["an attribute"], lambda keys: {"attributes": {"tenant": {"from": [keys]}}}),
    "route": (["a route"], lambda keys: {"routes": [keys]}),
    "trusted proxy": (["an entry of trusted_proxies"],
                      lambda keys: {"client_ip": {"trusted_proxies": [{"file": "ranges"} | keys]}}),
    "lookup": (["a lookup"], lambda keys: {"lookups": {"account": keys}}),
    "store": (["any store", "store"], lambda keys: {"store": keys}),
    "named store": (["any store"], lambda keys: {"stores": {"home": {"url": "redis://127.0.0.1"} | keys}}),
    "client's tls": (["a client's tls"], lambda keys: {"store": {"tls": keys}}),
    "listener's tls": (["a listener's tls"], lambda keys: {"listen": {"api": {"tls": keys}}}),
    **{f"listen.{name}": (["a listener"], lambda keys, name=name: {"listen": {name: keys}})
       for name in ("api", "admin", "grpc", "resp")},
    **{name: ([name], lambda keys, name=name: {name: keys})
       for name in ("client_ip", "jwt", "refusal", "cors", "events", "listen", "proxy", "envoy", "resp", "server",
                    "gateway", "log")},
}


def key_tables():
    """The rows of each table of keys, as lists of cells."""
    text = PAGE.read_text(encoding="utf-8")
    tables = re.findall(r"^\| Key of (.+?) \|.*\n\|[-|]+\n((?:\|.*\n)+)", text, re.MULTILINE)
    return {title.replace("`", ""): [[cell.strip() for cell in row.strip("|").split("|")] for row in rows.splitlines()]
            for title, rows in tables}


def keys_in(cell):
    """A key may be written with its path, as in `listen.admin.tokens`."""
    return set(re.findall(r"`(?:\w+\.)*(\w+)`", cell))


def declared_keys():
    """The keys that the source passes to allow_keys() or to a function that makes a Setting."""
    source = "".join(path.read_text(encoding="utf-8") for path in SOURCES)
    keys = set(re.findall(r'setting\(\s*"(\w+)"', source))
    for listed in re.findall(r'allow_keys\([^;]*?\{((?:\s*"\w+",?)+)\s*\}', source):
        keys.update(re.findall(r"\w+", listed))
    for secret in re.findall(r'secret_setting\(\s*"(\w+)"', source):
        keys.update([f"{secret}_file", f"{secret}_env"])
    return keys


def accepted_keys(place, folder):
    """Asks the program. Its error for an unknown key lists the known ones, but cuts a long list short."""
    def error_for(key):
        (folder / "policy.yaml").write_text(json.dumps(policy() | place({key: "x"})), encoding="utf-8")
        return run("check", "-c", folder / "policy.yaml").stderr

    error = error_for(NO_SUCH_KEY)
    found = re.search(rf"unknown key '{NO_SUCH_KEY}' in .*; use one of: (.*)", error)
    assert found, error
    keys = set(found[1].split(", "))
    if "..." in keys:
        keys.remove("...")
        keys |= {key for key in declared_keys() - keys if f"unknown key '{key}'" not in error_for(key)}
    return keys


@pytest.mark.parametrize("kind", MAPS)
def test_every_key_that_the_program_accepts_has_a_row_in_its_table(kind, tmp_path):
    titles, place = MAPS[kind]
    tables = key_tables()
    documented = {key for title in titles for row in tables[title] for key in keys_in(row[0])}

    assert accepted_keys(place, tmp_path) - documented == set()


def test_every_key_that_the_source_declares_is_in_some_table():
    """This finds the keys of a new kind of map, which MAPS does not know yet."""
    declared = declared_keys()
    mentioned = {key for rows in key_tables().values() for row in rows for key in keys_in(" ".join(row))}

    # One key for each way to declare one, so that a change of the source's style cannot empty the set unnoticed.
    assert {"events", "misses_per_second", "pool_timeout", "sentinel_password_env", "merge_domains"} <= declared
    assert declared - mentioned == set()


def test_every_row_gives_a_type_a_default_and_a_meaning():
    tables = key_tables()

    assert set(tables) == {title for titles, _ in MAPS.values() for title in titles}
    assert [row for rows in tables.values() for row in rows if len(row) != 4 or not all(row)] == []
