"""What the tests of `replay` and `suggest` share: logs to write, and an independent sliding log."""
import json
import random
from collections import Counter, defaultdict
from datetime import datetime, timezone

from parts.penstock import run

NOON = 1_772_366_400  # 2026-03-01T12:00:00Z
STAMP = "[01/Mar/2026:12:00:00 +0000]"


def line(second=0, ip="203.0.113.7", request="GET / HTTP/1.1", user="-", status=200):
    stamp = datetime.fromtimestamp(NOON + second, timezone.utc).strftime("%d/%b/%Y:%H:%M:%S +0000")
    return f'{ip} - {user} [{stamp}] "{request}" {status} 5 "-" "curl/8"'


def text_of(lines):
    return "".join(one + "\n" for one in lines)


def write(path, lines):
    path.write_bytes(lines if isinstance(lines, bytes) else text_of(lines).encode())
    return path


def traffic(seconds, subjects=40, requests=4000, seed=1):
    """Sorted (second, address) pairs, in which a few addresses send much."""
    chance = random.Random(seed)
    addresses = [f"10.0.{n // 250}.{n % 250 + 1}" for n in range(subjects)]
    senders = chance.choices(addresses, [1 / (n + 1) for n in range(subjects)], k=requests)
    return sorted((chance.randrange(seconds), sender) for sender in senders)


def log_of(events):
    return [line(*event) for event in events]


def policy(rate, per="ip"):
    return f"policies:\n  p: {{per: {per}, limits: {{a: {{rate: {rate}, algorithm: sliding_log}}}}}}\n"


def replayed(folder, policy_text, *arguments, **options):
    return run("replay", "-c", write(folder / "policy.yaml", [policy_text]), *arguments, **options)


def report_of(folder, policy_text, *arguments, **options):
    result = replayed(folder, policy_text, "--json", "--top", "1000", *arguments, **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def listed(subjects):
    return {entry["subject"]: entry["requests"] for entry in subjects["top"]}


def sliding_log(events, count, window):
    """Whether each of the sorted (time, subject) pairs passes."""
    passed, verdicts = defaultdict(list), []
    for time, subject in events:
        verdicts.append(sum(time - then < window for then in passed[subject][-count:]) < count)
        passed[subject] += [time] * verdicts[-1]
    return verdicts


def refusals(events, count, window, attribute="ip"):
    return Counter(f"{attribute}={subject}"
                   for (_, subject), passes in zip(events, sliding_log(events, count, window)) if not passes)
