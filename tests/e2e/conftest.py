import contextlib
import os

import pytest

from parts.penstock import Penstock
from parts.redis_server import RedisServer
from parts.upstream import App, Proxy

pytest.register_assert_rewrite("gateway_cases", "hold_cases", "replay_cases")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """The tests spend most of their time waiting, so there are two workers a core. More than 8 gain little."""
    return min(2 * len(os.sched_getaffinity(0)), 8)


@pytest.fixture
def running():
    """Enters a process, and stops it when the test ends: `running(RedisServer(tmp_path))`."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def serve(running, tmp_path):
    return lambda policy, *flags, **options: running(Penstock(tmp_path, policy, *flags, **options))


@pytest.fixture(params=["memory", "redis"])
def store_url(request, running, tmp_path):
    return "memory" if request.param == "memory" else running(RedisServer(tmp_path)).url


@pytest.fixture
def app(running):
    return running(App())


@pytest.fixture
def start(running, tmp_path):
    """Starts a proxy."""
    return lambda upstream, **options: running(Proxy(tmp_path, upstream, **options))


@pytest.fixture
def proxy(start, app):
    return start(app)
