"""Whether a check slows down as overrides grow in number."""
import json
from contextlib import ExitStack, closing
from typing import Any

from parts.penstock import Penstock

from .http_comparison import BURST, CONNECTIONS, LIMITS, Contender
from .machine import SERVER_CORE
from .method import SUBJECTS, Plan, alternate, require
from .report import median_range, ratios, table
from .servers import start_penstock

# Each subject of the load has an override of its own.
TENANTS = [f"{number:012}" for number in range(SUBJECTS)]
NUMBERS = {"minute": {"burst": BURST + 1}}


def set_live(penstock: Penstock) -> None:
    with closing(penstock.client("admin")) as admin:
        for tenant in TENANTS:
            body = {"policy": "api", "attributes": {"tenant": tenant}, "limits": NUMBERS}
            require(admin.request("POST", "/v1/overrides", json.dumps(body))[0] == 200, "an override was refused")


def run(plan: Plan) -> None:
    plan = plan.capped(3)
    in_file: list[Any] = [{"when": {"tenant": tenant}, "limits": NUMBERS} for tenant in TENANTS]
    with ExitStack() as stack:
        servers = {name: stack.enter_context(start_penstock(plan.folder, SERVER_CORE, LIMITS, overrides=overrides))
                   for name, overrides in {"None": [], "In the file": in_file, "Live": []}.items()}
        set_live(servers["Live"])
        for name, server in servers.items():
            with closing(server.client()) as client:
                limit = client.check("api", tenant=TENANTS[-1], dry_run=True)["limits"][0]["limit"]
            require(limit == BURST + (name != "None"), f"the overrides '{name}' give a limit of {limit}")
        contenders = [Contender(name, server, server.port(), "/v1/auth") for name, server in servers.items()]
        speeds = [[sample.per_cpu_second for sample in samples]
                  for samples in alternate(plan, *(contender.measure for contender in contenders))]
    table(f"{SUBJECTS:,} overrides, one for each subject: `/v1/auth`, {CONNECTIONS} connections, runs: {plan.runs}",
          ["Overrides", "Requests a CPU second", "Ratio to none"],
          *([name, median_range(own), median_range(ratios(own, speeds[0]), 2)] for name, own in zip(servers, speeds)))
