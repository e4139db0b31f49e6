"""The reverse proxy's bodies, events and tunnels, which pass as they come."""
import base64
import hashlib
import os
import random
import socket
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from parts.process import accepts, wait_for
from parts.store_certificates import Authority
from parts.upstream import (CHUNKED, LAST_CHUNK, QUOTA, UPGRADE, App, chunk, curl, message, ok, read_chunk,
                            read_chunks, request, send_until_stalled)

SWITCHING = message("HTTP/1.1 101 Switching Protocols", *UPGRADE)


@pytest.fixture(scope="module")
def flood():
    """More than the kernel's buffers on both connections hold."""
    return os.urandom(1_000_003) * 100


def open_tunnel(proxy):
    caller, call = proxy.begin(request("GET /manual", *UPGRADE))
    call.send(SWITCHING)
    assert caller.read().status == 101
    return caller, call


@pytest.mark.parametrize("options", [[], ["-H", CHUNKED], ["-H", "Expect:"], ["--http1.0"]], ids=repr)
def test_curl_uploads_and_downloads(proxy, options):
    body = os.urandom(5_000_000)
    result = curl(*options, "--data-binary", "@-", proxy.url, stdin=body)
    assert (result.returncode, result.stdout == body) == (0, True), result.stderr


@pytest.mark.parametrize("way", ["up", "down"])
@pytest.mark.parametrize("framing", ["length", "chunked", "tunnel"])
def test_a_reader_that_stalls_stops_the_writer(proxy, flood, way, framing):
    header = CHUNKED if framing == "chunked" else f"Content-Length: {len(flood)}"
    if framing == "tunnel":
        caller, call = open_tunnel(proxy)
    elif way == "up":
        caller, call = proxy.begin(request("PUT /manual", header))
    else:
        caller, call = proxy.begin(request("GET /manual"))
        call.send(ok(header))
        caller.read(with_body=False)
    writer, reader = (caller, call) if way == "up" else (call, caller)
    if framing == "chunked":
        writer.send(b"%x\r\n" % len(flood))
    sent = send_until_stalled(writer.socket, flood)
    assert sent < len(flood)
    assert proxy.connect().ask(request("GET /other")).body == b"/other"
    with ThreadPoolExecutor() as pool:
        pool.submit(writer.send, memoryview(flood)[sent:])
        size = checksum = 0
        while size < len(flood):
            piece = read_chunk(reader.input) if framing == "chunked" else reader.input.read1(1 << 20)
            assert piece
            size, checksum = size + len(piece), zlib.crc32(piece, checksum)
    assert checksum == zlib.crc32(flood)


def test_both_bodies_flow_at_once(proxy):
    caller, call = proxy.begin(request("POST /manual", CHUNKED))
    call.send(ok(CHUNKED))
    assert caller.read(with_body=False).status == 200
    for word in (b"one", b"two", b"three"):
        caller.send(chunk(word))
        call.send(chunk(read_chunks(call.input, len(word)).upper()))
        assert read_chunks(caller.input, len(word)) == word.upper()
    caller.send(LAST_CHUNK)
    assert read_chunk(call.input) == b""
    call.finish(LAST_CHUNK)
    assert read_chunk(caller.input) == b""


def test_messages_may_be_cut_at_any_byte(proxy, app):
    """A request that is answered in between makes the proxy read the two parts apart."""
    caller, other = proxy.connect(), proxy.connect()
    body = b"3;a=b\r\none\r\n10\r\n0123456789abcdef\r\n0\r\nX-Sum: 1\r\n\r\n"
    sent, answer = request("POST /manual", CHUNKED) + body, ok(CHUNKED) + body

    def send_cut(end, data, cut):
        end.send(data[:cut])
        assert other.ask(request("GET /")).status == 200
        end.send(data[cut:])

    for cut in range(1, len(sent)):
        send_cut(caller, sent, cut)
        call = app.take()
        assert call.body() == b"one0123456789abcdef", cut
        send_cut(call, answer, cut % len(answer))
        call.released.set()
        assert caller.read().body == b"one0123456789abcdef", cut


def test_chunks_of_every_size(proxy):
    sizes = [1] * 20_000 + list(range(8170, 8200)) + random.Random(1).choices(range(1, 3000), k=500) + [65_536]
    pieces = [os.urandom(size) for size in sizes]
    chunks = b"".join(map(chunk, pieces)) + LAST_CHUNK
    caller, call = proxy.begin(request("POST /manual", CHUNKED))
    with ThreadPoolExecutor() as pool:
        pool.submit(caller.send, chunks)
        assert call.body() == b"".join(pieces)
        pool.submit(call.finish, ok(CHUNKED) + chunks)
        assert caller.read().body == b"".join(pieces)


def test_only_an_admitted_client_is_asked_for_its_body(start, app, store_url):
    caller = start(app, limit="1/day", store=store_url).connect()
    head = request("POST /", "Expect: 100-continue", "Content-Length: 4")
    assert caller.ask(head).status == 100
    assert caller.ask(b"body").body == b"body"
    refusal = caller.ask(head)
    assert (refusal.status, refusal.headers["Connection"], caller.ends()) == (429, "close", True)
    assert [call.headers["Expect"] for call in app.calls] == [None]


def test_a_refused_curl_uploads_nothing(start, app):
    proxy = start(app, limit="1/day")
    shown = [curl("-H", "Expect: 100-continue", "--expect100-timeout", "50", "--data-binary", "@-", "-o", os.devnull,
                  "-w", "%{http_code} %{size_upload}", proxy.url, stdin=bytes(2_000_000)).stdout for _ in range(2)]
    assert shown == [b"200 2000000", b"429 0"]


def test_a_client_that_does_not_wait_to_be_asked_still_learns_of_its_refusal(start, app):
    caller = start(app, limit="0/day").connect()
    assert caller.ask(request("POST /", body=bytes(5_000_000))).status == 429
    assert caller.ends() and app.calls == []


def test_a_slow_client_that_reads_only_after_its_upload_learns_of_its_refusal(start, app):
    def slowly():
        for _ in range(20):
            time.sleep(0.1)
            yield bytes(10_000)

    with closing(start(app, limit="0/day").client("proxy")) as client:
        client.connection.request("POST", "/", slowly(), {"Content-Length": "200000"})
        assert client.connection.getresponse().status == 429


@pytest.mark.parametrize("chunked", [True, False])
def test_server_sent_events_arrive_one_by_one_until_the_client_leaves(proxy, chunked):
    with proxy.leaking_nothing():
        caller, call = proxy.begin(request("GET /manual", "Accept: text/event-stream"))
        call.send(ok("Content-Type: text/event-stream", *[CHUNKED] * chunked))
        assert caller.read(with_body=False).headers["X-RateLimit-Limit"] == str(QUOTA)
        for number in range(5):
            event = b"data: %d\n\n" % number
            call.send(chunk(event) if chunked else event)
            assert read_chunks(caller.input, len(event)) == event
        caller.close()
        assert call.ends()


@pytest.mark.parametrize("kind", ["http", "https", "unix"])
def test_a_websocket(start, running, tmp_path, tmp_path_factory, kind):
    if kind == "https":
        authority = Authority(tmp_path)
        proxy = start(running(App(certificate=authority.issue("localhost"))),
                      proxy={"tls": {"ca_file": authority.certificate}})
    else:
        proxy = start(running(App(unix=tmp_path_factory.mktemp("unix") / "app" if kind == "unix" else None)))
    caller, call = proxy.begin(request("GET /manual", "Connection: keep-alive, Upgrade", "Upgrade: WebSocket",
                                       "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ=="))
    assert (call.headers["Connection"], call.headers["Upgrade"]) == ("Upgrade", "websocket")
    digest = hashlib.sha1(call.headers["Sec-WebSocket-Key"].encode() + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11")
    hello, masked_hello = b"\x81\x05Hello", bytes.fromhex("818537fa213d7f9f4d5158")
    call.send(message("HTTP/1.1 101 Switching Protocols", *UPGRADE,
                      f"Sec-WebSocket-Accept: {base64.b64encode(digest.digest()).decode()}") + hello)
    status, headers, _ = caller.read()
    assert (status, headers["Connection"], headers["Upgrade"]) == (101, "Upgrade", "websocket")
    assert headers["Sec-WebSocket-Accept"] == "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="
    assert headers["X-RateLimit-Remaining"] == str(QUOTA - 1)
    for _ in range(3):
        assert caller.input.read(len(hello)) == hello
        caller.send(masked_hello)
        assert call.input.read(len(masked_hello)) == masked_hello
        call.send(hello)
    call.close()
    assert caller.input.read() == hello


@pytest.mark.parametrize("first", [0, 1], ids=["client", "app"])
def test_a_tunnel_passes_a_half_close_on(proxy, first):
    with proxy.leaking_nothing():
        ends = open_tunnel(proxy)
        for writer, reader in ((ends[first], ends[1 - first]), (ends[1 - first], ends[first])):
            writer.send(b"last words")
            writer.socket.shutdown(socket.SHUT_WR)
            assert reader.input.read() == b"last words"


@pytest.mark.parametrize("first", [0, 1], ids=["client", "app"])
def test_a_reset_ends_a_tunnel(proxy, first):
    with proxy.leaking_nothing():
        ends = open_tunnel(proxy)
        ends[first].reset()
        assert ends[1 - first].ends()


def test_after_a_declined_upgrade_requests_are_still_counted(start, app):
    caller, call = start(app, limit="1/day").begin(request("GET /manual", *UPGRADE) + request("GET /uncounted"))
    call.finish(message("HTTP/1.1 403 Forbidden", body=b"no"))
    assert [caller.read().status, caller.read().status, caller.ask(request("GET /", *UPGRADE)).status] == [
        403, 429, 429]
    assert app.targets() == ["/manual"]


def test_h2c_is_not_upgraded(proxy, app):
    assert curl("--http2", "-w", " %{http_version}", f"{proxy.url}/page").stdout == b"/page 1.1"
    assert [app.calls[0].headers[name] for name in ("Upgrade", "Connection", "HTTP2-Settings")] == [None] * 3


@pytest.mark.parametrize("asked, given", [("h2c", "h2c"), ("h2c", "websocket"), ("websocket, h2c", "h2c")])
def test_an_app_cannot_switch_to_what_it_was_not_offered(proxy, asked, given):
    caller, call = proxy.begin(request("GET /manual", "Connection: Upgrade", f"Upgrade: {asked}"))
    call.send(message("HTTP/1.1 101 Switching Protocols", "Connection: Upgrade", f"Upgrade: {given}"))
    assert caller.read().status == 502
    assert call.ends()


def test_sigterm_lets_requests_in_flight_finish(start, app, store_url):
    proxy = start(app, store=store_url, server={"threads": 2, "drain_timeout": "60s"})
    waiting, unanswered = proxy.begin(request("GET /manual"))
    uploading, upload = proxy.begin(request("PUT /manual", "Content-Length: 6") + b"one")
    downloading, download = proxy.begin(request("GET /manual"))
    download.send(ok("Content-Length: 6") + b"one")
    downloading.read(with_body=False)
    idle = proxy.connect()
    assert idle.ask(request("GET /")).status == 200
    proxy.child.terminate()
    assert idle.ends()
    wait_for(lambda: not accepts(proxy.port("proxy")), "the proxy to stop listening")
    unanswered.finish(ok(body=b"late"))
    uploading.send(b"two")
    upload.finish(ok(body=upload.body()))
    download.finish(b"two")
    response = waiting.read()
    assert (response.body, response.headers["Connection"]) == (b"late", "close")
    assert (uploading.read().body, downloading.input.read()) == (b"onetwo", b"onetwo")
    assert proxy.child.wait(30) == 0


def test_sigterm_does_not_wait_for_ever_for_a_tunnel(start, app):
    proxy = start(app, server={"drain_timeout": "200ms"})
    caller, call = open_tunnel(proxy)
    proxy.child.terminate()
    assert (caller.ends(), call.ends(), proxy.child.wait(30)) == (True, True, 0)
