"""Prints the sample access log: one made-up day of a small shop, the same on every run.

    python3 generate.py | gzip -9n > access.log.gz
"""
import random
from datetime import datetime, timedelta

MIDNIGHT = datetime(2026, 3, 2)
ASSETS = ["/css/site.css", "/js/app.js", "/img/logo.svg"]
chance = random.Random(1)


def below(bound):
    """Only random() gives the same numbers in every version of Python."""
    return int(chance.random() * bound)


def visitor(address, second):
    """A browser views a few pages and loads their images. Some visitors log in."""
    yield from ((second, address, f"GET {path}", 200, "Mozilla/5.0") for path in ["/", *ASSETS])
    for _ in range(below(4)):
        second += 5 + below(60)
        product = below(50)
        yield second, address, f"GET /products/{product}", 200, "Mozilla/5.0"
        for photo in range(90 if below(150) == 0 else 1):
            yield second, address, f"GET /img/{product}-{photo}.jpg", 200, "Mozilla/5.0"
    if below(6) == 0:
        for attempt, status in enumerate([401] * below(3) + [302]):
            yield second + 10 * (attempt + 1), address, "POST /login", status, "Mozilla/5.0"


def requests():
    for n in range(800):
        yield from visitor(f"198.18.{n // 250}.{n % 250 + 1}", below(86_000))
    for minute in range(1440):
        yield 60 * minute, "192.0.2.1", "GET /health", 200, "uptime-monitor"
    for n in range(600):
        yield 3 * 3600 + n // 2, "203.0.113.66", f"GET /products/{n}", 200 if n < 50 else 404, "python-requests"
    for n in range(150):
        yield 14 * 3600 + 4 * n, "203.0.113.99", "POST /login", 401, "curl/8"
    for n in range(50):
        yield 6 * 3600 + n, "198.51.100.10", f"GET /api/prices/{n}", 200, "partner-price-feed"


for time, client, request, status, agent in sorted(requests()):
    stamp = (MIDNIGHT + timedelta(seconds=time)).strftime("%d/%b/%Y:%H:%M:%S +0000")
    print(f'{client} - - [{stamp}] "{request} HTTP/1.1" {status} 512 "-" "{agent}"')
