"""Which Redis builds the tests run on, and an operator's commands to one."""
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import redis

from .process import program
from .redis_server import RedisServer

# Debian's build, then those that PENSTOCK_TEST_SERVERS lists. A missing one fails its tests.
BUILDS = ["redis-server", *filter(None, os.environ.get("PENSTOCK_TEST_SERVERS", "").split(":"))]

LEAST_GRANTS = ["+evalsha", "+script|load", "+time", "+mget", "+exists", "+setex",
                "+llen", "+lrange", "+lindex", "+rpush", "+lset", "+ltrim", "+expire"]
HOLD_GRANTS = ["+del", "+zadd", "+zrem", "+zrange", "+zrangebyscore", "+zremrangebyscore", "+zcount"]
CLUSTER_GRANTS = ["+cluster|slots", "+asking"]
REPLAY_GRANTS = ["+scan", "+unlink"]
USER, PASSWORD = "limiter", "correct-horse-battery"


def locate(build: str) -> str:
    return str(Path(program(build)).absolute())


def ask(port: int, *words: str | bytes | int) -> Any:
    """The reply to one command, as the server gave it."""
    with redis.Redis("127.0.0.1", port, socket_timeout=30) as client:
        client.response_callbacks.clear()
        execute: Callable[..., Any] = client.execute_command
        return execute(*words)


def limit_keys(port: int) -> list[bytes]:
    """Every key but the reports of recent refusals, which appear a moment after a refusal."""
    return [key for key in ask(port, "KEYS", "*") if b":{refusals}:" not in key]


def info(port: int, section: str) -> dict[str, str]:
    lines = ask(port, "INFO", section).decode().splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


def calls(server: RedisServer, command: str) -> int:
    """How often the server has run a command, also from scripts."""
    return _first_number(info(server.port, "commandstats").get(f"cmdstat_{command}"))


def errors(server: RedisServer, word: str) -> int:
    """How often the server has answered with this kind of error."""
    return _first_number(info(server.port, "errorstats").get(f"errorstat_{word}"))


def _first_number(fields: str | None) -> int:
    return int(fields.split(",")[0].split("=")[1]) if fields else 0


def add_user(server: RedisServer, *grants: str, keys: str = "~rl:*", password: str = PASSWORD) -> None:
    ask(server.port, "ACL", "SETUSER", USER, "reset", "on", f">{password}", keys, *grants)


def await_replication(replica: RedisServer) -> None:
    replica.wait_until(lambda: info(replica.port, "replication").get("master_link_status") == "up",
                       "the replica to copy its master")
