"""examples/caddy under real Caddy."""
import pytest

from gateway_cases import GatewayCases
from parts.gateways import App, Caddy


class TestCaddy(GatewayCases):
    fail_closed = {"import penstock_fail_open": "import penstock_fail_closed"}
    token = {'# header_up X-Penstock-Token "..."': 'header_up X-Penstock-Token "sesame"'}

    @pytest.fixture
    def launch(self, running, tmp_path):
        app = running(App())
        return lambda changes: running(Caddy(tmp_path, {":8001": f":{app.port}", **changes}))
