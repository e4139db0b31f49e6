"""Tests the manual: its examples run, its policy files are valid and pass their tests, and its links lead somewhere."""
import http.server
import os
import re
import shutil
import subprocess
import textwrap
import threading
import urllib.parse

import pytest
import yaml

from parts.penstock import PROGRAM, run
from parts.process import ROOT
from parts.store_certificates import Authority

EXAMPLES = {
    "tokens": ("reference/quotas.md", "charge an LLM call by its tokens"),
    "units": ("reference/quotas.md", "count requests, tokens and money in one check"),
    "plans": ("guides/plans.md", "free, pro and enterprise"),
    "shedding": ("guides/load-shedding.md", "keep room for interactive requests"),
    "logins": ("reference/quotas.md", "count only failed logins"),
    "exports": ("reference/quotas.md", "cap exports in flight"),
    "support": ("reference/admin.md", "tell a customer why they are blocked, and lift it"),
    "inline": ("reference/inline-limits.md", "clear failed logins after a good one"),
}
SEPARATOR = "\x1e"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
TESTS_FILE = re.compile(r"# \S*tests\.yaml\b")


class LoginApp(http.server.BaseHTTPRequestHandler):
    """It also takes the threshold events of an example."""

    def do_POST(self):
        form = urllib.parse.parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.send_response(200 if self.path.startswith("/internal/") or form["password"] == ["right"] else 401)
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.fixture
def app_port():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), LoginApp) as app:
        threading.Thread(target=app.serve_forever, args=(0.01,), daemon=True).start()
        yield app.server_port
        app.shutdown()


def read_example(page, title):
    """The policy file, and each command with the output that the page shows for it."""
    sections = re.split(r"^#+ ", (ROOT / "docs" / page).read_text(encoding="utf-8"), flags=re.MULTILINE)
    [section] = [text for text in sections if text.startswith(f"Example: {title}\n")]
    [policy] = [text for text in re.findall(r"```yaml\n(.*?)```", section, re.DOTALL) if not TESTS_FILE.match(text)]
    [console] = re.findall(r"```console\n(.*?)```", section, re.DOTALL)
    return policy, [step.split("\n", 1) for step in re.split(r"^\$ ", console, flags=re.MULTILINE)[1:]]


def with_ports(text, ports):
    """Moves each address to this test's own port. One that the test does not serve is an error."""
    return re.sub(r"127\.0\.0\.1:(\d+)", lambda found: f"127.0.0.1:{ports[int(found[1])]}", text)


def matches(shown, output):
    """The width of a gap does not matter, and `…` stands for any part of a line."""
    def squeezed(text):
        return "\n".join(" ".join(line.split()) for line in text.strip().splitlines())
    return re.fullmatch(".+".join(map(re.escape, squeezed(shown).split("…"))), squeezed(output))


def test_every_example_is_run():
    found = {(str(page.relative_to(ROOT / "docs")), title) for page in (ROOT / "docs").rglob("*.md")
             for title in re.findall(r"^#+ Example: (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)}
    assert found == set(EXAMPLES.values())


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_prints_what_its_page_shows(name, serve, store_url, app_port, tmp_path):
    policy, steps = read_example(*EXAMPLES[name])
    assert steps
    # On a busy machine, the usual timeout would degrade checks. One thread keeps the proxy's settle of a
    # request ahead of the next request.
    store = f'store: {{url: "{store_url}", timeout: 20s}}\n'
    server = serve(with_ports(policy, {8000: 0, 3000: app_port}) + store, "--threads", "1")
    ports = {8080: server.port()} | ({8000: server.port("proxy")} if "proxy:" in policy else {})

    script = ["set -euo pipefail", 'penstock() { "$PROGRAM" "$@" --admin "$ADMIN"; }']
    for command, _ in steps:
        script += [with_ports(command, ports), f"printf '{SEPARATOR}'"]
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "PROGRAM": PROGRAM,
           "ADMIN": f"127.0.0.1:{server.port('admin')}"}
    shell = subprocess.run(["bash", "-c", "\n".join(script)], env=env, stdin=subprocess.DEVNULL,
                           capture_output=True, text=True, timeout=120, check=False)

    assert shell.returncode == 0, shell.stdout + shell.stderr
    for (command, shown), output in zip(steps, shell.stdout.split(SEPARATOR)[:-1], strict=True):
        assert matches(shown, output), f"$ {command}\n{output}"


def yaml_blocks(page):
    """The text and the place of every YAML block, but those whose first line names a file of Symfony's."""
    text = page.read_text(encoding="utf-8")
    for block in FENCED.finditer(text):
        example, line = textwrap.dedent(block[2]), text.count("\n", 0, block.start()) + 1
        if block[1] in ("yaml", "yml") and not example.startswith("# config/"):
            yield example, f"{page.relative_to(ROOT)}:{line}"


def policy_examples():
    return [pytest.param(example, id=place) for page in PAGES for example, place in yaml_blocks(page)
            if not TESTS_FILE.match(example)]


def policy_test_examples():
    """Each block whose first line names a tests file, with the nearest block above it that has policies."""
    for page in PAGES:
        policy = None
        for example, place in yaml_blocks(page):
            if TESTS_FILE.match(example):
                yield pytest.param(policy, example, id=place)
            elif re.search(r"^policies:", example, re.MULTILINE):
                policy = example


@pytest.mark.parametrize("policy, tests", list(policy_test_examples()))
def test_a_tests_example_passes_on_the_policy_above_it(policy, tests, tmp_path):
    assert policy, "No block above this one has policies."
    (tmp_path / "policy.yaml").write_text(policy, encoding="utf-8")
    (tmp_path / "tests.yaml").write_text(tests, encoding="utf-8")

    tested = run("test", "-c", tmp_path / "policy.yaml", tmp_path / "tests.yaml")

    assert (tested.returncode, tested.stderr) == (0, "") and ": warning: " not in tested.stdout, tested.stdout


def test_the_page_on_policy_tests_shows_what_its_commands_print(tmp_path):
    page = ROOT / "docs/reference/policy-tests.md"
    for name, (example, _) in zip(["policy.yaml", "tests.yaml"], yaml_blocks(page)):
        (tmp_path / name).write_text(example, encoding="utf-8")
    blocks = FENCED.findall(page.read_text(encoding="utf-8"))
    steps = [step.split("\n", 1) for kind, text in blocks if kind == "console"
             for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]
    [ci_job] = [text for kind, text in blocks if kind == "sh"]

    def typed(command):
        return subprocess.run(["bash", "-ec", f'penstock() {{ "$PROGRAM" "$@"; }}\n{command}'], cwd=tmp_path,
                              env={"PATH": os.environ["PATH"], "PROGRAM": os.path.abspath(PROGRAM)},
                              capture_output=True, text=True, timeout=120, check=True).stdout

    assert [typed(command) for command, _ in steps] == [shown for _, shown in steps]
    assert typed(ci_job).endswith("1 passed, 0 failed\n")


@pytest.mark.parametrize("example", policy_examples())
def test_a_policy_example_passes_check_without_a_warning(example, tmp_path):
    keys = yaml.safe_load(example)
    if "domain" not in keys and "policies" not in keys:
        example += "policies: {api: {limits: {minute: 100/min}}}\n"
    (tmp_path / "policy.yaml").write_text(example, encoding="utf-8")
    if "key_file" in keys.get("jwt", {}):
        shutil.copy(Authority(tmp_path).certificate, tmp_path / keys["jwt"]["key_file"])
    secrets = {name: f"{name}-is-a-secret-of-over-32-characters" for name in re.findall(r"_env: (\w+)", example)}

    checked = run("check", "--envoy-config" if "domain" in keys else "-c", tmp_path / "policy.yaml", env=secrets)

    assert (checked.returncode, checked.stderr) == (0, "")


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them: a heading that comes again gets a number."""
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
             for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)]
    return {f"{name}-{names[:i].count(name)}" if name in names[:i] else name for i, name in enumerate(names)}


def links(page):
    """The file and the anchor of each relative link."""
    for target in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`]*`", "", prose(page))):
        url = urllib.parse.urlsplit(target)
        if not url.scheme:
            yield (page.parent / url.path).resolve() if url.path else page, url.fragment


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_resolves(page):
    assert not [f"{file}#{anchor}" for file, anchor in links(page)
                if not file.exists() or (anchor and anchor not in anchors(file))]


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in links(PAGES[0])}
