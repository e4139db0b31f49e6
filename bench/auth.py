"""Forward auth on the memory store, against nginx's limit_req."""
from .duel import LIMITS, NGINX_LIMIT, NGINX_ZONE, Contender, compare
from .machine import SERVER_CORE
from .method import Plan
from .nginx import Nginx
from .servers import start_penstock


def run(plan: Plan) -> None:
    # `return` would answer before limit_req runs. empty_gif answers after it, from memory.
    with (start_penstock(plan.folder, SERVER_CORE, LIMITS) as penstock,
          Nginx(plan.folder, SERVER_CORE, f"{NGINX_LIMIT} empty_gif;", NGINX_ZONE) as nginx):
        compare(plan, "Forward auth",
                Contender("Penstock `/v1/auth`, one thread", penstock, penstock.port(), "/v1/auth"),
                Contender("nginx `limit_req`, one worker", nginx, nginx.port, "/v1/auth"))
