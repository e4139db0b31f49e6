"""The proxy finds a request's true cost in the response: `usage`, `cost_from` by unit and in trailers, and `count`."""
import contextlib
import gzip
import json
import re
import threading
import time
import zlib
from dataclasses import replace
from pathlib import Path

import pytest

from hold_cases import post
from parts import llm_vendor as llm
from parts.json_service import JsonService, plain
from parts.metrics import Scrape
from parts.penstock import run
from parts.process import ROOT, wait_for
from parts.upstream import CHUNKED, LAST_CHUNK, Caller, Proxy, chunk, message, ok, read_chunks, request

UNITS = ("input_tokens", "output_tokens", "tokens")
ESTIMATE = {"input_tokens": 600, "output_tokens": 400, "tokens": 1000}
ASK = request("POST /manual", body=b"")
CACHED = llm.message_usage(11, 1, written=20, read=100)
# Each answer, with its input and output tokens.
ANSWERS = {
    "chat": (llm.chat(31, 19), 31, 19),
    "chat stream": (llm.chat_stream(31, 19), 31, 19),
    "embeddings": (llm.embeddings(31), 31, 0),
    "response": (llm.response((31, 19)), 31, 19),
    "response stream": (llm.response_stream((31, 19)), 31, 19),
    "message": (llm.message(CACHED | {"output_tokens": 19}), 131, 19),
    "message stream": (llm.message_stream(CACHED, {"output_tokens": 19}), 131, 19)}
STREAMS = [name for name in ANSWERS if name.endswith("stream")]


def counter(**keys):
    return {"rate": "1000000000/366d", "algorithm": "fixed_window", "anchor": "first_check", **keys}


LIMITS = {**{unit: counter(unit=unit) for unit in UNITS}, "requests": counter(),
          "running": {"algorithm": "concurrency", "max": 1000}}


@pytest.fixture
def start(running, tmp_path, app):
    """A proxy whose one route has these terms. Each unit has a global limit of its name."""
    def proxy(usage=None, store="memory", always=None, **terms):
        policies = {"site": {"per": "global", "limits": LIMITS}}
        policies |= {"outer": {"per": "global", "limits": always}} if always else {}
        route = {"match": "/**", "policies": ["site"], "cost": ESTIMATE, **({"usage": usage} if usage else {}), **terms}
        return running(Proxy(tmp_path, app, store=store, policies=policies, always=["outer"] if always else [],
                             routes=[route]))
    return proxy


def used(penstock, policy="site", **attributes):
    status, answer = post(penstock, "/v1/usage", policies=[policy], attributes=attributes)
    assert status == 200, answer
    return {line["name"]: line["used"] for line in answer["limits"]}


def settled(penstock, policy="site", **attributes):
    """The use once every request has been settled, which the freeing of its slot shows."""
    wait_for(lambda: used(penstock, policy, **attributes)["running"] == 0, "the proxy to settle", 15)
    return used(penstock, policy, **attributes)


def tokens(proxy):
    """The input, the output and the sum that have been charged."""
    return tuple(map(settled(proxy).get, UNITS))


def exactly(used_in, used_out, times=1):
    return used_in * times, used_out * times, (used_in + used_out) * times


def missing(proxy):
    return Scrape(proxy)("proxy_missing_costs_total")


def head(answer, *headers):
    return ok(CHUNKED, f"Content-Type: {answer.content_type}", *headers)


def relay(caller, call, pieces):
    """Sends each piece only once the one before it has reached the client, so that the proxy reads them apart."""
    for piece in pieces:
        call.send(chunk(piece))
        assert read_chunks(caller.input, len(piece)) == piece


def begin(proxy, answer, *headers):
    caller, call = proxy.begin(ASK)
    call.send(head(answer, *headers))
    assert caller.read(with_body=False).status == 200
    return caller, call


def end(caller, call, *trailers):
    call.finish(message("0", *trailers))
    assert caller.input.read(len(LAST_CHUNK)) == LAST_CHUNK


def deliver(proxy, answer, *headers, pieces=None, trailers=()):
    caller, call = begin(proxy, answer, *headers)
    relay(caller, call, answer.pieces if pieces is None else pieces)
    end(caller, call, *trailers)


def single_bytes(data):
    return [data[i:i + 1] for i in range(len(data))]


def leave(proxy, caller):
    with_client = proxy.descriptors()
    caller.reset()
    wait_for(lambda: proxy.descriptors() < with_client, "the proxy to notice")


@pytest.mark.parametrize("name", ANSWERS)
def test_no_byte_waits_for_the_next_and_the_tokens_are_exact(start, store_url, name):
    answer, *expected = ANSWERS[name]
    proxy = start(answer.vendor, store_url)
    caller, call = begin(proxy, answer)
    assert used(proxy) == ESTIMATE | {"requests": 1, "running": 1}
    relay(caller, call, single_bytes(answer.body))
    end(caller, call)
    assert (tokens(proxy), used(proxy)["requests"], missing(proxy)) == (exactly(*expected), 1, 0)


@pytest.mark.parametrize("name", ANSWERS)
def test_an_answer_cut_in_two_at_every_byte(start, app, name):
    answer, *expected = ANSWERS[name]
    proxy, body = start(answer.vendor), answer.body
    caller = proxy.connect()
    for cut in range(1, len(body)):
        caller.send(ASK)
        call = app.take()
        call.send(head(answer))
        assert caller.read(with_body=False).status == 200
        relay(caller, call, [body[:cut], body[cut:]])
        end(caller, call)
    assert (tokens(proxy), missing(proxy)) == (exactly(*expected, times=len(body) - 1), 0)


@pytest.mark.parametrize("name", ["chat", "message stream"])
@pytest.mark.parametrize("framing", ["length", "close"])
def test_an_answer_that_comes_at_once_without_chunks(start, name, framing):
    answer, *expected = ANSWERS[name]
    proxy = start(answer.vendor)
    caller, call = proxy.begin(ASK)
    content_type = f"content-type: {answer.content_type.title()}; charset=utf-8"
    call.send(ok(content_type, body=answer.body) if framing == "length" else ok(content_type) + answer.body)
    call.close()
    assert caller.read().body == answer.body
    assert (tokens(proxy), missing(proxy)) == (exactly(*expected), 0)


@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_every_spelling_of_an_event_stream(start, name, newline):
    answer, *expected = ANSWERS[name]
    comment = b': {"usage":{"input_tokens":9,"output_tokens":9}}\nid: 7\nretry: 100\n'
    body = b"".join(comment + event.replace(b"data: ", b"data:").replace(b'"usage":{', b'"usage"\ndata: :\ndata:{')
                    for event in answer.pieces)
    proxy = start(answer.vendor)
    deliver(proxy, answer, pieces=single_bytes(body.replace(b"\n", newline)))
    assert (tokens(proxy), missing(proxy)) == (exactly(*expected), 0)


ITERATIONS = [{"type": "message", "input_tokens": 7, "output_tokens": 7}]
RUNNING_TOTALS = [llm.chat_chunk({"content": "a"}, usage=llm.chat_usage(31, count)) for count in (1, 2, 19)]
VARIANTS = {
    "an incomplete response": (llm.response_stream((31, 19), status="incomplete"), 31, 19),
    "a failed response with usage": (llm.response_stream((31, 0), status="failed"), 31, 0),
    "no [DONE]": (llm.Answer("openai", llm.EVENT_STREAM, llm.chat_stream(31, 19).pieces[:-1]), 31, 19),
    "usage in every chunk": (llm.Answer("openai", llm.EVENT_STREAM, [*RUNNING_TOTALS, llm.DONE]), 31, 19),
    "more than the estimate": (llm.chat(70_000, 5_000), 70_000, 5_000),
    "nothing used": (llm.chat(0, 0), 0, 0),
    "null cache fields": (llm.message(llm.message_usage(31, 19)), 31, 19),
    "nulls in a delta": (llm.message_stream(CACHED, llm.message_usage(11, 19) | {"input_tokens": None}), 131, 19),
    "several deltas": (llm.message_stream(CACHED, {"output_tokens": 5}, llm.message_usage(50, 19, 20, 300)), 370, 19),
    "nested counts": (llm.message_stream(CACHED, {"output_tokens": 19, "iterations": ITERATIONS}), 131, 19)}


@pytest.mark.parametrize("name", VARIANTS)
def test_what_else_the_vendors_send(start, name):
    answer, *expected = VARIANTS[name]
    proxy = start(answer.vendor)
    deliver(proxy, answer)
    assert (tokens(proxy), used(proxy)["requests"], missing(proxy)) == (exactly(*expected), 1, 0)


FALSE_USAGE = {"usage": {"prompt_tokens": 1, "completion_tokens": 1, "input_tokens": 1, "output_tokens": 1}}
TEXTS = {"usage": [json.dumps(FALSE_USAGE), '"}}],' + json.dumps(FALSE_USAGE)[1:], "\\", '\\"',
                   f"\n\ndata: {json.dumps(FALSE_USAGE)}\n\ndata: [DONE]\n\n"],
         "lone surrogates": ["\ud83c", "\udf0a", "\udf0a\ud83c", "\ud83c\\"]}


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("vendor", ["openai", "anthropic"])
def test_the_models_own_text_changes_nothing(start, vendor, text):
    words, usage = TEXTS[text], llm.message_usage(31, 19)
    answers = {"openai": [llm.chat(31, 19, words), llm.chat_stream(31, 19, words), llm.response((31, 19), words),
                          llm.response_stream((31, 19), words)],
               "anthropic": [llm.message(usage, words, {word: 1 for word in words}),
                             llm.message_stream(usage, {"output_tokens": 19}, words=words)]}[vendor]
    proxy = start(vendor)
    for count, answer in enumerate(answers, 1):
        deliver(proxy, answer)
        assert tokens(proxy) == exactly(31, 19, times=count)


def test_a_tools_input_is_not_usage_wherever_it_stands(start):
    deep = FALSE_USAGE
    for _ in range(200):
        deep = {"message": [deep]}
    answer = llm.message(llm.message_usage(31, 19), tool_input={**FALSE_USAGE, "message": FALSE_USAGE, "deep": deep})
    usage_first = llm.encode(dict(reversed(json.loads(answer.body).items())))
    proxy = start("anthropic")
    for count, body in enumerate([answer.body, usage_first], 1):
        deliver(proxy, answer, pieces=[body])
        assert tokens(proxy) == exactly(31, 19, times=count)


def test_json_that_nests_too_deep_keeps_the_estimate_and_is_reported(start):
    def nested(depth):
        return json_body(b'{"a":%s%s,"usage":{"input_tokens":31,"output_tokens":19}}' % (b"[" * depth, b"]" * depth))
    proxy = start("openai")
    deliver(proxy, nested(1023))
    assert (tokens(proxy), missing(proxy)) == (exactly(31, 19), 0)
    deliver(proxy, nested(1024))
    assert (tokens(proxy), missing(proxy)) == ((631, 419, 1050), 1)


def peak_megabytes(proxy):
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{proxy.child.pid}/status").read_text())[0]) / 1024


@pytest.mark.parametrize("coding", ["identity", "gzip"])
def test_a_huge_final_event_takes_no_memory(start, coding):
    answer = llm.response_stream((31, 19), ["TEXT"])
    body = answer.pieces[-1].replace(b"TEXT", b'a \\"long\\" answer, ' * 5_000_000)
    body = gzip.compress(body, 1) if coding == "gzip" else body
    proxy = start("openai")
    deliver(proxy, answer)
    before = peak_megabytes(proxy)
    caller, call = proxy.begin(ASK)
    sender = threading.Thread(target=call.finish, args=[
        ok(f"Content-Type: {llm.EVENT_STREAM}", f"Content-Encoding: {coding}", body=body)])
    sender.start()
    assert zlib.crc32(caller.read().body) == zlib.crc32(body)
    sender.join()
    assert tokens(proxy) == exactly(31, 19, times=2)
    assert peak_megabytes(proxy) - before < 45  # Half of the event, which leaves room for a sanitizer's needs.


def test_the_app_is_asked_not_to_compress_and_gets_the_body_as_it_was(start):
    body = b'{"stream": true}'
    for usage, codings in [("openai", ["identity"]), (None, ["gzip", "br"])]:
        _, call = start(usage).begin(request("POST /manual", "Accept-Encoding: gzip", "accept-encoding: br", body=body))
        assert (call.headers.get_all("Accept-Encoding"), call.body()) == (codings, body)
    assert start("openai").begin(ASK)[1].headers.get_all("Accept-Encoding") == ["identity"]


@pytest.mark.parametrize("name", ["chat", "chat stream", "message stream"])
@pytest.mark.parametrize("coding, compress", [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_compressed_answer_is_read_and_passed_on_as_it_came(start, name, coding, compress):
    answer, *expected = ANSWERS[name]
    proxy, body = start(answer.vendor), compress(answer.body)
    for pieces in ([body], single_bytes(body)):
        caller, call = proxy.begin(ASK)
        call.send(head(answer, f"Content-Encoding: {coding}"))
        assert caller.read(with_body=False).headers["Content-Encoding"] == coding
        relay(caller, call, pieces)
        end(caller, call)
    assert (tokens(proxy), missing(proxy)) == (exactly(*expected, times=2), 0)


def json_body(text):
    return llm.Answer("openai", llm.JSON, [text])


OVERLOADED = llm.event("error", error={"type": "overloaded_error", "message": "Try later."})
WITHOUT_COST = {
    "no include_usage": [llm.chat_stream(31, 19, include_usage=False)],
    "usage only in the text": [llm.chat_stream(31, 19, TEXTS["usage"], include_usage=False)],
    "a failed response": [llm.response_stream(None, status="failed")],
    "a background response": [llm.response(None)],
    "an error event": [llm.Answer("anthropic", llm.EVENT_STREAM, [llm.message_stream(CACHED).pieces[0], OVERLOADED])],
    "usage in seconds": [json_body(b'{"text":"Hello.","usage":{"type":"duration","seconds":4}}')],
    "a negative count": [json_body(b'{"usage":{"prompt_tokens":-31,"completion_tokens":-19}}')],
    "a count in words": [json_body(b'{"usage":{"prompt_tokens":"many","completion_tokens":"few"}}')],
    "no JSON": [json_body(b"<html>Welcome</html>")],
    "an empty body": [llm.Answer("openai", llm.JSON, [])],
    "another coding": [llm.chat(31, 19), "Content-Encoding: br"],
    "broken gzip": [llm.chat(31, 19), "Content-Encoding: gzip"]}


@pytest.mark.parametrize("name", WITHOUT_COST)
def test_without_a_cost_the_estimate_stays_and_the_alarm_rises(start, name):
    answer, *headers = WITHOUT_COST[name]
    proxy = start(answer.vendor, match="POST /manual")
    deliver(proxy, answer, *headers)
    assert (tokens(proxy), missing(proxy)) == ((600, 400, 1000), 1)
    proxy.wait_until(lambda: re.search(r"warn.*POST /manual", proxy.log(), re.IGNORECASE), "a warning of the route")


def first(answer, count):
    return replace(answer, pieces=answer.pieces[:count])


LONG_PROMPT = llm.message_stream(llm.message_usage(5000, 1), {"output_tokens": 19})
# The part of each answer that is sent, the tokens that it leaves charged, and the costs that count as missing.
CUT_SHORT = {
    "before any usage": (first(llm.chat_stream(31, 19), 3), (600, 400, 1000), 1),
    "after a small message_start": (first(ANSWERS["message stream"][0], 4), (600, 400, 1000), 1),
    "after a large message_start": (first(LONG_PROMPT, 4), (5000, 400, 5001), 1),
    "before [DONE]": (first(llm.chat_stream(31, 700), -1), (600, 700, 1000), 1),
    "inside a number": (json_body(b'{"usage":{"prompt_tokens":31,"completion_tokens":1'), (600, 400, 1000), 1),
    "after [DONE]": (llm.chat_stream(31, 19), (31, 19, 50), 0),
    "after message_delta": (first(LONG_PROMPT, -1), (5000, 19, 5019), 0),
    "after response.completed": (llm.response_stream((31, 19)), (31, 19, 50), 0)}


@pytest.mark.parametrize("name", CUT_SHORT)
def test_a_stream_that_breaks_off_lowers_the_charge_only_after_its_final_usage(start, name):
    answer, charged, alarms = CUT_SHORT[name]
    proxy = start(answer.vendor)
    caller, call = begin(proxy, answer)
    relay(caller, call, answer.pieces)
    call.close()
    assert caller.ends()
    assert (tokens(proxy), missing(proxy)) == (charged, alarms)


@pytest.mark.parametrize("name", CUT_SHORT)
def test_under_cancel_a_client_that_leaves_cuts_the_stream_short(start, name):
    answer, charged, _ = CUT_SHORT[name]
    proxy = start(answer.vendor, on_disconnect="cancel")
    caller, call = begin(proxy, answer)
    relay(caller, call, answer.pieces)
    caller.reset()
    assert call.ends()
    assert tokens(proxy) == charged


@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.parametrize("when", ["before the head", "in the stream"])
def test_under_finish_a_client_that_leaves_pays_the_exact_tokens(start, name, when):
    answer, *expected = ANSWERS[name]
    proxy = start(answer.vendor)
    if when == "before the head":
        caller, call = proxy.begin(ASK)
        rest = head(answer) + chunk(answer.body)
    else:
        caller, call = begin(proxy, answer)
        relay(caller, call, answer.pieces[:2])
        rest = b"".join(map(chunk, answer.pieces[2:]))
    leave(proxy, caller)
    call.finish(rest + LAST_CHUNK)
    assert (tokens(proxy), missing(proxy)) == (exactly(*expected), 0)


def test_streams_that_overlap_keep_their_own_counts(start):
    proxy = start("anthropic")
    answers = [llm.message_stream(llm.message_usage(10 ** i, 1), {"output_tokens": 2 * 10 ** i}) for i in range(4)]
    ends = [begin(proxy, answer) for answer in answers]
    for offset in range(0, len(answers[-1].body), 7):
        for answer, both in zip(answers, ends):
            relay(*both, filter(None, [answer.body[offset:offset + 7]]))
    for both in ends:
        end(*both)
    assert tokens(proxy) == exactly(1111, 2222)


def test_a_unit_without_an_estimate_is_charged_by_the_settle(start, store_url):
    proxy = start("openai", store_url, cost={"tokens": 1000})
    deliver(proxy, llm.chat(31, 19))
    assert tokens(proxy) == exactly(31, 19)


def test_the_always_policies_are_settled_in_their_units(start, store_url):
    proxy = start("openai", store_url, always={"tokens": counter(unit="tokens"), "requests": counter()})
    deliver(proxy, llm.chat_stream(31, 19))
    assert (tokens(proxy), used(proxy, "outer")) == (exactly(31, 19), {"tokens": 50, "requests": 1})


def test_count_takes_classes_and_an_uncounted_answer_raises_no_alarm(start):
    proxy, counted = start("openai", count=["2xx", 404]), 0
    for status, counts in [(200, True), (299, True), (300, False), (400, False), (404, True), (500, False)]:
        caller, call = proxy.begin(ASK)
        body = llm.chat(31, 19).body if counts else b'{"error":{}}'
        call.finish(message(f"HTTP/1.1 {status} Whatever", f"Content-Type: {llm.JSON}", body=body))
        assert caller.read().status == status
        counted += counts
        assert (tokens(proxy), used(proxy)["requests"]) == (exactly(31, 19, times=counted), counted), status
    assert missing(proxy) == 0


@pytest.mark.parametrize("headers, trailers, charged, alarms", [
    (["X-In: 31", "X-Calls: 3"], [], (31, 3), 0),
    ([], ["x-in: 31", "X-Other: 1", "X-Calls:3 "], (31, 3), 0),
    (["X-In: 5", "X-Calls: 3"], ["X-In: 7000"], (7000, 3), 0),
    (["X-In: 0", "X-Calls: 0"], [], (0, 0), 0),
    (["X-In: 31"], [], (31, 1), 1),
    (["X-Calls: 3"], ["X-In: many"], (600, 3), 1),
    ([], [], (600, 1), 1)])
def test_cost_from_reads_each_unit_from_a_header_or_a_trailer(start, headers, trailers, charged, alarms):
    proxy = start(cost_from={"input_tokens": "X-In", "requests": "X-Calls"})
    deliver(proxy, json_body(b"{}"), *headers, trailers=trailers)
    assert settled(proxy) == ESTIMATE | {"input_tokens": charged[0], "requests": charged[1], "running": 0}
    assert missing(proxy) == alarms


def test_a_trailer_may_be_cut_anywhere_and_a_bare_name_means_requests(start):
    proxy = start(cost_from="X-Calls")
    ending = chunk(b"a") + message("0", "X-Other: 1", "X-Calls: 25")
    cuts = range(len(chunk(b"a")), len(ending))
    for cut in cuts:
        caller, call = begin(proxy, json_body(b""), "Trailer: X-Calls")
        call.send(ending[:cut])
        assert read_chunks(caller.input, 1) == b"a"
        call.finish(ending[cut:])
        assert caller.input.read(len(LAST_CHUNK)) == LAST_CHUNK
    assert (settled(proxy)["requests"], tokens(proxy)) == (25 * len(cuts), exactly(600, 400, times=len(cuts)))


def test_cost_from_wins_over_usage(start):
    proxy = start("openai", cost_from={"tokens": "X-Weighted"})
    deliver(proxy, llm.chat_stream(31, 19), trailers=["X-Weighted: 126"])
    assert (tokens(proxy), missing(proxy)) == ((31, 19, 126), 0)


def test_a_cost_is_not_missing_if_either_the_usage_or_a_field_gave_it(start):
    proxy = start("openai", cost_from={unit: "X-Used" for unit in UNITS})
    deliver(proxy, llm.chat_stream(31, 19))
    deliver(proxy, json_body(b"{}"), "X-Used: 100")
    assert (tokens(proxy), missing(proxy)) == ((131, 119, 150), 0)


@pytest.mark.parametrize("terms, words", [
    ({"usage": "gemini"}, ["gemini", "openai", "anthropic"]),
    ({"usage": "openai", "policies": ["plain"]}, ["usage", "tokens"]),
    ({"cost": {"tokns": 5}}, ["tokns"]),
    ({"cost_from": {"tokns": "X-Used"}}, ["tokns"]),
    ({"cost_from": {"tokens": "not a name"}}, ["not a name"]),
    ({"count": ["6xx"]}, ["6xx"]),
    ({"count": ["20x"]}, ["20x"])])
def test_a_load_error_names_its_place_and_cause(tmp_path, terms, words):
    (tmp_path / "policy.yaml").write_text(json.dumps({
        "policies": {"site": {"limits": LIMITS}, "plain": {"limits": {"minute": "5/min"}}},
        "routes": [{"match": "/**", "policies": ["site"], **terms}]}))
    result = run("check", "-c", tmp_path / "policy.yaml")
    assert result.returncode == 1 and "policy.yaml:1:" in result.stderr, result.stderr
    assert all(word in result.stderr for word in words), result.stderr


class TestTheGuide:
    """Runs the policy file of docs/guides/llm.md, whose bucket drains 100,000 tokens a day."""
    DRAINED_A_SECOND = 100_000 / 86_400

    @pytest.fixture(autouse=True)
    def reseller(self, running, serve, store_url):
        page = (ROOT / "docs/guides/llm.md").read_text(encoding="utf-8")
        policy = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[0]
        accounts = running(JsonService(lambda call: plain({"tenant": call.json()["api_key"].removeprefix("key-")})))
        policy = (policy.replace("127.0.0.1:8000", "127.0.0.1:0")
                  .replace("127.0.0.1:3000", f"127.0.0.1:{running(llm.Vendor()).server_port}")
                  .replace("http://127.0.0.1:4000/account", f"{accounts.url}, timeout: 20s"))
        self.penstock = serve(policy + f'store: {{url: "{store_url}", timeout: 20s}}\n')
        self.began = time.monotonic()

    def call(self, tenant, path="/v1/chat/completions", **body):
        with contextlib.closing(Caller(self.penstock.port("proxy"))) as caller:
            return caller.ask(request(f"POST {path}", f"Authorization: Bearer key-{tenant}", body=llm.encode(body)))

    def assert_charged(self, tenant, expected):
        level = settled(self.penstock, "llm", tenant=tenant)["tokens"]
        assert expected - (time.monotonic() - self.began) * self.DRAINED_A_SECOND - 1 <= level <= expected

    def test_every_route_charges_what_was_used(self):
        for name in ("chat/completions", "responses", "messages"):
            for stream in (False, True):
                tenant = f"{name[:4]}-{stream}"
                assert self.call(tenant, f"/v1/{name}", mock_tokens=[900, 350], stream=stream,
                                 stream_options={"include_usage": True}).status == 200
                self.assert_charged(tenant, 1250)
        assert missing(self.penstock) == 0

    def test_an_error_is_free_and_a_stream_without_usage_costs_the_estimate(self):
        assert self.call("acme").status == 400
        self.assert_charged("acme", 0)
        assert self.call("acme", mock_tokens=[900, 350], stream=True).status == 200
        self.assert_charged("acme", 4000)
        assert missing(self.penstock) == 1

    def test_debt_outlasts_the_day(self):
        assert self.call("acme", mock_tokens=[240_000, 10_000]).status == 200
        self.assert_charged("acme", 250_000)
        refusal = self.call("acme", mock_tokens=[1, 1])
        assert (refusal.status, round(int(refusal.headers["Retry-After"]) / 3600)) == (429, 37)
        assert self.call("globex", mock_tokens=[1, 1]).status == 200
