"""Headless Chromium, which records what a page logs and requests."""
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from selenium import webdriver
from selenium.webdriver.chrome.options import Options
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.keys import Keys

from .process import program, wait_for

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
         "--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--hide-scrollbars",
         "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
HOSTILE = ["<img src=x onerror=alert(1)>", "</script><script>alert(1)</script><!--", "a,b=c%41 #{é}\"'",
           "\u202eevil", "w" * 100]


class Browser:
    def __init__(self, folder: Path) -> None:
        options: Any = Options()
        options.binary_location = program("chromium")
        for flag in [*FLAGS, f"--user-data-dir={folder}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]:
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        self.driver: Any = webdriver.Chrome(service=Service(program("chromedriver")), options=options)
        self.driver.set_page_load_timeout(60)

    def open(self, url: str) -> None:
        """Loads a page, wide and light, with empty records and the pointer in a corner."""
        self.driver.get("about:blank")
        self.move_pointer(0, 0)
        self.errors()
        self.requests()
        self.emulate()
        self.driver.get(url)

    def emulate(self, width: int = 1280, height: int = 900, scheme: str = "light") -> None:
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride",
                                    {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False})
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia",
                                    {"features": [{"name": "prefers-color-scheme", "value": scheme}]})

    def set_time_zone(self, name: str) -> None:
        """An empty name restores the system's zone."""
        self.driver.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": name})

    def move_pointer(self, x: float, y: float) -> None:
        self.driver.execute_cdp_cmd("Input.dispatchMouseEvent", {"type": "mouseMoved", "x": x, "y": y})

    def history(self) -> list[str]:
        """The URLs that Back and Forward can reach."""
        return [entry["url"] for entry in self.driver.execute_cdp_cmd("Page.getNavigationHistory", {})["entries"]]

    def evaluate(self, expression: str, *arguments: object) -> Any:
        return self.driver.execute_script(f"return {expression}", *arguments)

    def fetch(self, url: str, **options: object) -> Any:
        """What the page's script learns from fetch(): `status`, `headers` and `body`, or only an `error`."""
        return self.evaluate("fetch(arguments[0], arguments[1]).then(async answer => ({status: answer.status, "
                             "headers: Object.fromEntries(answer.headers), body: await answer.text()}), "
                             "error => ({error: String(error)}))", url, options)

    def each(self, selector: str, expression: str) -> Any:
        """The expression's value for each visible `node` that matches."""
        return self.evaluate("[...document.querySelectorAll(arguments[0])].filter(node => node.checkVisibility())"
                             f".map(node => {expression})", selector)

    def text(self, selector: str) -> str:
        return "\n".join(self.each(selector, "node.innerText"))

    def rows(self, selector: str) -> Any:
        return self.each(f"{selector} tbody tr", "[...node.cells].map(cell => cell.innerText.trim())")

    def wait_for_text(self, selector: str, text: str) -> None:
        self.wait(lambda: text in self.text(selector), f"{text!r} in {selector}")

    def wait(self, condition: Callable[[], object], what: str) -> None:
        try:
            wait_for(condition, what)
        except TimeoutError as error:
            raise TimeoutError(f"{error}; the page says:\n{self.text('body')}\n{self.errors()}") from None

    def press(self, *keys: str) -> None:
        chain: Any = ActionChains  # Selenium leaves it untyped.
        chain(self.driver).send_keys(*keys).perform()

    def tab_to(self, selector: str) -> None:
        for _ in range(60):
            if self.evaluate("document.activeElement.matches(arguments[0])", selector):
                return
            self.press(Keys.TAB)
        raise AssertionError(f"the Tab key does not reach {selector}")

    def wait_to_fit_a_phone(self) -> None:
        self.emulate(375, 700)
        self.wait(lambda: self.evaluate("innerWidth === 375 && [...document.querySelectorAll('html, .card, dialog')]"
                                        ".every(node => node.scrollWidth <= node.clientWidth)"), "the page to fit")

    def errors(self) -> list[str]:
        """The console's warnings and errors since the last call."""
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["level"] in ("WARNING", "SEVERE")]

    def requests(self) -> set[str]:
        """The URLs requested since the last call."""
        events = [json.loads(entry["message"])["message"] for entry in self.driver.get_log("performance")]
        urls = {event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"}
        return {url for url in urls if not url.startswith(("data:", "chrome:"))}

    def __enter__(self) -> "Browser":
        return self

    def __exit__(self, *_: object) -> None:
        self.driver.quit()
