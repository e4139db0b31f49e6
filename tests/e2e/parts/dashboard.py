"""The dashboard as an operator uses it, and the traffic and admin calls that its tests need."""
import contextlib
import json
from typing import Any

from selenium.webdriver.common.keys import Keys

from .browser import Browser
from .penstock import Penstock


def spend(penstock: Penstock, *policies: str, times: int = 4, cost: int | None = None, **attributes: str) -> list[bool]:
    """Whether each of some checks was allowed. The policy is `api` unless others are named."""
    with contextlib.closing(penstock.client()) as client:
        return [client.check(*policies or ["api"], cost=cost, dry_run=False, **attributes)["allowed"]
                for _ in range(times)]


def admin(penstock: Penstock, endpoint: str, token: str = "", **fields: object) -> Any:
    """Posts the fields to the admin API, or without any gets the endpoint."""
    with contextlib.closing(penstock.client("admin")) as client:
        status, _, answer = client.request("POST" if fields else "GET", f"/v1/{endpoint}",
                                           json.dumps(fields) if fields else None,
                                           {"X-Penstock-Token": token} if token else {})
    assert status == 200, answer
    return json.loads(answer)


class Dashboard(Browser):
    def visit(self, penstock: Penstock, state: str = "Live", fragment: str = "") -> str:
        """Opens the instance's page, and returns its URL."""
        url = f"http://127.0.0.1:{penstock.port('admin')}/"
        self.open(url + fragment)
        self.wait_for_text("#connection", state)
        return url

    def click(self, selector: str, text: str = "") -> None:
        """Clicks the first match, or the first with exactly this text. The pointer then leaves, so no list pauses."""
        find = ("[...document.querySelectorAll(arguments[0])]"
                ".find(node => !arguments[1] || node.innerText === arguments[1])")
        self.wait(lambda: self.evaluate(find, selector, text), f"{selector} {text}")
        self.evaluate(find, selector, text).click()
        self.move_pointer(0, 0)

    def fill(self, selector: str, text: str) -> None:
        box = self.driver.find_element("css selector", selector)
        box.clear()
        box.send_keys(text)

    def wait_for_answer(self) -> None:
        self.wait(lambda: self.each("#look-up-result", "node.ariaBusy") == ["false"], "the look-up's answer")

    def look_up(self, text: str) -> None:
        self.fill("#subject", text + Keys.ENTER)
        self.wait_for_answer()

    def choose(self, subject: str, among: str = "#most-refused") -> None:
        """Clicks a subject once the list has it."""
        self.click(f"{among} a", subject)
        self.wait_for_answer()

    def box(self) -> Any:
        """The text in the search box."""
        return self.evaluate("document.getElementById('subject').value")

    def states(self) -> dict[str, str]:
        """The badge of each limit's card, by the limit's name."""
        return dict(self.each(".limit-card header", "[node.firstChild.innerText, node.lastChild.innerText]"))

    def propose(self, label: str) -> str:
        """Presses the button with this accessible name, and returns what its dialog says."""
        self.click(f"button[aria-label={json.dumps(label)}]")
        return self.text("#change-text")

    def confirm(self, **fields: str) -> None:
        """Fills in the open dialog and confirms it. A menu's choice is given by its value."""
        for name, text in fields.items():
            if self.each(f"select#change-{name}", "true"):
                self.click(f"#change-{name} option[value={json.dumps(text)}]")
            else:
                self.fill(f"#change-{name}", text)
        self.click("#change-confirm")
        self.wait(lambda: not self.text("#change"), "the dialog to close")
        self.wait_for_answer()
