"""Whose address is counted, through the proxy and through /v1/auth."""
import json

import pytest

from parts.echo_app import DOORS, ROOMY, guarded
from parts.metrics import Scrape
from parts.penstock import run
from parts.process import wait_for

PROXY, STRANGER, CLIENT = "127.0.0.1", "127.0.0.2", "203.0.113.7"
TRUSTED = [PROXY, "10.0.0.0/8", "fd00::/8"]
HEADERS = ["X-Forwarded-For", "Forwarded", "X-Real-IP", "CF-Connecting-IP"]
GARBAGE = ["unknown", "_hidden", "-", "203.0.113", "203.0.113.256", "203.0.113.07", "0xcb007107", "3405803783",
           "203.0.113.7.1", "203.0.113.7:65536", "203.0.113.7:", "203.0.113.7 203.0.113.8", "203.0.113.7/32",
           "[2001:db8::1", "[2001:db8::1]x", "2001:db8::::1", "example.org", "２０３.0.113.7", "9" * 3000]


def policy(**client_ip):
    return {"client_ip": client_ip, "policies": {"all": {"limits": ROOMY}}, "always": ["all"]}


@pytest.fixture(params=DOORS)
def start(request, running, tmp_path):
    return lambda **client_ip: running(guarded(tmp_path, policy(**client_ip))).through(request.param)


def expect(site, address, *headers, peer=PROXY):
    with site.charging("all", ip=address):
        response = site.send(headers=headers, peer=peer)
        assert response.status == 200, (headers, response.body)
    if site.door == "proxy":
        assert response.json()["headers"]["x-real-ip"] == address


def naming(header, address):
    return f'{header}: for="{address}"' if header == "Forwarded" else f"{header}: {address}"


def test_no_header_is_believed_by_default(start):
    expect(start(), PROXY, *(naming(header, CLIENT) for header in HEADERS))


@pytest.mark.parametrize("header", HEADERS)
def test_only_the_configured_header_is_read_and_only_from_a_trusted_peer(start, header):
    site = start(trusted_proxies=TRUSTED, header=header)
    others = [naming(other, "198.51.100.1") for other in [*HEADERS, "True-Client-IP", "X_Forwarded_For", "X_Real_IP"]
              if other != header]
    expect(site, CLIENT, naming(header, CLIENT), *others)
    expect(site, CLIENT, naming(header, CLIENT).lower())
    expect(site, PROXY, *others)
    expect(site, STRANGER, naming(header, CLIENT), peer=STRANGER)


def test_every_form_of_x_forwarded_for(start):
    site = start(trusted_proxies=TRUSTED)
    for lines, address in [
        ([CLIENT], CLIENT),
        ([f"198.51.100.1, {CLIENT}"], CLIENT),
        ([f"198.51.100.1,{CLIENT},10.0.0.1"], CLIENT),
        (["198.51.100.1", CLIENT], CLIENT),
        ([f"198.51.100.1, {CLIENT}", "10.0.0.2, fd00::1", "", "10.0.0.1"], CLIENT),
        ([f"10.0.0.9, {CLIENT}"], CLIENT),
        ([f"{CLIENT}:8080, 10.0.0.1:443"], CLIENT),
        ([f"::ffff:{CLIENT}, ::ffff:10.0.0.1"], CLIENT),
        ([f"[::FFFF:{CLIENT}]:80"], CLIENT),
        ([f"{CLIENT} ,\t, 10.0.0.1,"], CLIENT),
        (["2001:db8::1"], "2001:db8::1"),
        (["[2001:db8::1]"], "2001:db8::1"),
        (["[2001:DB8:0:0::0001]:8080"], "2001:db8::1"),
        ([f'"{CLIENT}"'], CLIENT),
        (['"[2001:db8::1]:8080", "10.0.0.1:443"'], "2001:db8::1"),
        (["2001:db8::1:46532"], "2001:db8::1"),
        (["2001:db8:1:2:3:4:5:6:443"], "2001:db8:1:2:3:4:5:6"),
        (["2001:db8::1:443"], "2001:db8::1:443"),
        (["2001:db8:::443"], "2001:db8::"),
        ([f"{CLIENT}, unix:"], CLIENT),
        (["10.0.0.3, 10.0.0.2"], "10.0.0.3"),
        ([", ".join([CLIENT] + ["10.0.0.1"] * 300)], CLIENT),
        ([""], PROXY),
    ]:
        expect(site, address, *(f"X-Forwarded-For: {line}" for line in lines))
    assert Scrape(site.penstock)("unreadable_client_addresses_total") == 0


def test_cloudfronts_address_always_ends_in_a_port(start):
    site = start(trusted_proxies=TRUSTED, header="CloudFront-Viewer-Address", ipv6_prefix=128)
    for value, address in [(f"{CLIENT}:46532", CLIENT), ("2001:db8::1:443", "2001:db8::1"),
                           ("2001:db8::1:46532", "2001:db8::1"), ("[2001:db8::1]:443", "2001:db8::1"),
                           ("2001:db8:1:2:3:4:5:6:443", "2001:db8:1:2:3:4:5:6")]:
        expect(site, address, f"CloudFront-Viewer-Address: {value}")


def test_cloudflares_pseudo_ipv4_gives_way_to_the_real_address(start):
    site, real = start(trusted_proxies=TRUSTED, header="CF-Connecting-IP"), "CF-Connecting-IPv6: 2001:db8::7"
    expect(site, "2001:db8::7", "CF-Connecting-IP: 240.16.0.1", real)
    expect(site, "2001:db8::7", "CF-Connecting-IP: 255.1.2.3", real)
    expect(site, "240.16.0.1", "CF-Connecting-IP: 240.16.0.1")
    expect(site, CLIENT, f"CF-Connecting-IP: {CLIENT}", real)
    expect(site, STRANGER, "CF-Connecting-IP: 240.16.0.1", real, peer=STRANGER)
    expect(start(trusted_proxies=TRUSTED), "240.16.0.1", "X-Forwarded-For: 240.16.0.1", real)


def test_a_private_peer_that_names_a_client_in_vain_is_reported(start):
    site = start(trusted_proxies=TRUSTED)
    expect(site, CLIENT, f"X-Forwarded-For: {CLIENT}")
    expect(site, STRANGER, peer=STRANGER)
    assert Scrape(site.penstock)("ignored_client_addresses_total") == 0
    expect(site, STRANGER, f"X-Forwarded-For: {CLIENT}", peer=STRANGER)
    assert Scrape(site.penstock)("ignored_client_addresses_total") == 1
    wait_for(lambda: f"the last peer was '{STRANGER}'" in site.penstock.log(), "the log to name the peer")


def test_an_unreadable_entry_is_reported_only_if_a_trusted_proxy_wrote_it(start):
    site = start(trusted_proxies=TRUSTED)
    expect(site, CLIENT, f"X-Forwarded-For: from-a-client, {CLIENT}")
    expect(site, STRANGER, "X-Forwarded-For: from-a-client", peer=STRANGER)
    expect(site, PROXY)
    assert Scrape(site.penstock)("unreadable_client_addresses_total") == 0
    for _ in range(2):
        expect(site, PROXY, f"X-Forwarded-For: {CLIENT}, from-the-proxy")
    assert Scrape(site.penstock)("unreadable_client_addresses_total") == 2
    wait_for(lambda: "from-the-proxy" in site.penstock.log(), "the log to quote the entry")
    assert "from-a-client" not in site.penstock.log()


def test_every_form_of_forwarded(start):
    site = start(trusted_proxies=TRUSTED, header="Forwarded")
    for lines, address in [
        ([f"for={CLIENT}"], CLIENT),
        ([f"proto=https;FOR={CLIENT};by=10.0.0.1;host=example.org"], CLIENT),
        ([f'for="{CLIENT}:4711"'], CLIENT),
        ([f'for="{CLIENT}:_port"'], CLIENT),
        (['for="[2001:db8::7]:4711";proto=https'], "2001:db8::7"),
        ([f"for=198.51.100.1, for={CLIENT},for=10.0.0.1"], CLIENT),
        (["for=198.51.100.1", f"for={CLIENT}", "for=10.0.0.1"], CLIENT),
        ([f'for={CLIENT};host="a,for=198.51.100.1"'], CLIENT),
        ([f'for={CLIENT};host="a\\";for=198.51.100.1"'], CLIENT),
        ([f'for=198.51.100.1;host="open, for={CLIENT}'], CLIENT),
        ([f"for={CLIENT}, for=unknown, for=10.0.0.1"], "10.0.0.1"),
        ([f"for={CLIENT}, proto=https"], PROXY),
        ([f"for={CLIENT};for=198.51.100.1"], PROXY),
        ([CLIENT], PROXY),
    ]:
        expect(site, address, *(f"Forwarded: {line}" for line in lines))


@pytest.mark.parametrize("header", HEADERS)
def test_garbage_never_makes_a_new_subject(start, header):
    site = start(trusted_proxies=TRUSTED, header=header)
    for garbage in GARBAGE:
        expect(site, PROXY, naming(header, CLIENT), naming(header, garbage))
    expect(site, "10.0.0.1", *(naming(header, hop) for hop in (CLIENT, "junk", "10.0.0.1")))
    expect(site, CLIENT, naming(header, "junk"), naming(header, CLIENT))


@pytest.mark.parametrize("settings, same, other", [
    ({}, "2001:db8:0:1:ffff::9", "2001:db8:0:2::1"),
    ({"ipv6_prefix": 48}, "2001:db8:0:ffff::9", "2001:db8:1::1"),
    ({"ipv6_prefix": 128}, "2001:db8:0:1:0:0:0:1", "2001:db8:0:1::2")])
def test_an_ipv6_network_is_one_subject(start, settings, same, other):
    site = start(trusted_proxies=TRUSTED, **settings)
    for address, cost in [(same, 1), (other, 0)]:
        with site.charging("all", cost, ip="2001:db8:0:1::1"):
            assert site.send(headers=[f"X-Forwarded-For: {address}"]).status == 200


@pytest.mark.parametrize("name, inside, outside", [
    ("cloudflare", ["173.245.48.0", "104.27.255.255", "162.159.0.1", "131.0.75.255", "2606:4700::1", "2a06:98c7::1"],
     ["173.245.64.0", "104.28.0.0", "10.0.0.1", "2a06:98c8::1"]),
    ("private", ["10.255.255.255", "172.16.0.0", "172.31.255.255", "192.168.1.1", "127.0.0.9", "::1", "fd12::1"],
     ["11.0.0.0", "172.32.0.0", "192.169.0.0", "104.16.0.1", "2001:db8::1"])])
def test_named_ranges(start, name, inside, outside):
    site = start(trusted_proxies=[PROXY, name])
    for hop in inside + outside:
        expect(site, CLIENT if hop in inside else hop, f"X-Forwarded-For: {CLIENT}, {hop}")


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_ranges_from_a_file(start, tmp_path, ending):
    lines = ["\ufeff# ours", "127.0.0.1", "", " 192.0.2.0/25 # edge", "2001:db8::/32"]
    (tmp_path / "ranges").write_bytes(ending.join(lines).encode())
    site = start(trusted_proxies=[{"file": "../ranges"}, "10.0.0.0/8"])
    expect(site, CLIENT, f"X-Forwarded-For: {CLIENT}, 192.0.2.127, 2001:db8::5, 10.0.0.1")
    expect(site, "192.0.2.128", f"X-Forwarded-For: {CLIENT}, 192.0.2.128")


def test_require_trusted(start):
    site = start(trusted_proxies=TRUSTED, require_trusted=True)
    with site.charging("all", 0, ip=STRANGER):
        response = site.send(headers=[f"X-Forwarded-For: {CLIENT}, 10.0.0.1"], peer=STRANGER)
    assert (response.status, response.json()["error"]) == (403, "untrusted_peer")
    expect(site, CLIENT, f"X-Forwarded-For: {CLIENT}")


@pytest.mark.parametrize("client_ip, content, words", [
    ({"trusted_proxies": [{"file": "ranges"}]}, "10.0.0.0/8\n10.0.0.0/33\n", ["line 2", "ranges", "10.0.0.0/33"]),
    ({"trusted_proxies": [{"file": "ranges"}]}, "", ["ranges"]),  # As a failed download leaves it.
    ({"trusted_proxies": [{"file": "absent"}]}, "", ["absent"]),
    ({"trusted_proxies": ["cloudfront"]}, "", ["cloudfront", "cloudflare"]),
    ({"require_trusted": True}, "", ["trusted_proxies"])],
    ids=["bad line", "empty file", "no file", "unknown name", "nobody trusted"])
def test_mistakes_are_named(tmp_path, client_ip, content, words):
    (tmp_path / "ranges").write_text(content)
    (tmp_path / "policy.yaml").write_text(json.dumps(policy(**client_ip)))
    result = run("check", "-c", tmp_path / "policy.yaml")
    assert result.returncode == 1
    assert all(word in result.stderr for word in ["policy.yaml:1:", *words]), result.stderr
