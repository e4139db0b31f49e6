"""Imitations of the rules that rented Redis services add. A real Redis stands behind each."""
from pathlib import Path

from .cluster import SLOTS
from .process import ROOT, Process, free_port
from .redis_admin import ask
from .redis_server import RedisServer
from .relay import Command


def _refusal(message: str) -> Command:
    """A command that Redis answers with this error."""
    return [b"EVAL", b"return redis.error_reply(ARGV[1])", b"0", message.encode()]


def refuse_keyless_scripts(command: Command) -> Command:
    """The rule of ElastiCache Serverless."""
    if command[0].upper() in (b"EVAL", b"EVALSHA") and command[2] == b"0":
        return _refusal("ERR Lua scripts without any input keys are not supported.")
    return command


def hide_the_cluster(command: Command) -> Command:
    """The rule of Redis Cloud and Azure Managed Redis, whose one endpoint tells nothing of its shards."""
    return _refusal("ERR command is not allowed") if command[0].upper() == b"CLUSTER" else command


class OneNodeCluster(RedisServer):
    """A server that holds every slot, and still refuses a call whose keys span slots."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "--cluster-enabled", "yes", "--cluster-port", str(free_port()))
        ask(self.port, "CLUSTER", "ADDSLOTSRANGE", 0, SLOTS - 1)
        self.wait_until(lambda: b"cluster_state:ok" in ask(self.port, "CLUSTER", "INFO"), "the cluster to form")


class Lua54Server(Process):
    """A Redis whose scripts run on Lua 5.4, as Dragonfly's do."""

    def __init__(self, folder: Path) -> None:
        socket, settings = folder / "lua54", folder / "lua54.conf"
        self.url = f"unix://{socket}"
        settings.write_text(f'port 0\nsave ""\ndir {folder}\nunixsocket {socket}\n')
        super().__init__([ROOT / "tests/lua54/server", settings], folder / "lua54.log")
        self.wait_until(socket.exists, "the server to listen")
