"""The dashboard in the system's Chromium."""

import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.daemon import ADMIN_KEY

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
PATIENCE_MS = 60_000
HOSTILE = "<img src=x onerror=console.error(1)><script>console.error(2)</script>"

expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def chromium():
    """While this is open, Playwright's own event loop counts as running in this thread."""
    program = shutil.which("chromium")
    assert program, "There is no chromium on PATH"
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=FLAGS) as it,
    ):
        yield it


class Tab:
    """Leaving it fails if the page logged an error, broke its policy, or let a key or a request stray.

    `failures` is a pattern for the failed requests that the test brings about, which Chromium logs too.
    """

    def __init__(self, browser, daemon, failures="(?!)", **options):
        self.daemon, self.problems, self._failures = daemon, [], failures
        self.context = browser.new_context(**options)
        self.context.set_default_timeout(PATIENCE_MS)
        self.page = self.context.new_page()
        self.page.on("console", self._on_console)
        self.page.on("request", self._on_request)
        self.page.on("pageerror", lambda error: self.problems.append(error.stack or error.message))
        self.main, self.dialog = self.page.get_by_role("main"), self.page.get_by_role("dialog")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.context.close()
        assert not self.problems, "\n".join(self.problems)

    def _on_console(self, message):
        is_foreseen = re.match(f"Failed to load resource.*({self._failures})", message.text)
        if message.type == "error" and not is_foreseen:
            self.problems.append(f"{message.text} at {message.location['url']}")

    def _on_request(self, request):
        if "tbk_" in request.url or not request.url.removeprefix("blob:").startswith(f"{self.daemon.url}/"):
            self.problems.append(f"A request for {request.url}")

    def visit(self, address=""):
        self.page.goto(f"{self.daemon.url}/ui/#/{address}")
        return self

    def sign_in(self, key=ADMIN_KEY, address=""):
        self.visit(address).fill(Key=key).press("Sign in")
        expect(self.page.get_by_text("Signed in as")).to_be_attached()
        return self

    @property
    def front(self):
        """The open dialog, or else the page."""
        return self.page.locator("dialog[open], body:not(:has(dialog[open]))")

    def field(self, label):
        return self.front.get_by_label(re.compile(f"^{re.escape(label)}(required)?$")).and_(
            self.page.locator("input, select, textarea")
        )

    def fill(self, values=None, **more):
        """By label. A choice is given by its text."""
        for label, value in {**(values or {}), **more}.items():
            control = self.field(label)
            if control.evaluate("control => control.tagName") == "SELECT":
                control.select_option(label=value)
            else:
                control.fill(value)
        return self

    def button(self, name):
        return self.front.get_by_role("button", name=name, exact=True)

    def press(self, name):
        self.button(name).click()
        return self

    def follow(self, name):
        self.page.get_by_role("link", name=name).first.click()
        return self

    def shows(self, *texts):
        for text in texts:
            expect(self.front).to_contain_text(text, use_inner_text=True)
        return self

    def lacks(self, text):
        expect(self.front).not_to_contain_text(text, use_inner_text=True)
        return self

    def download(self, name):
        """The name and bytes of what this button saves."""
        with self.page.expect_download() as started:
            self.press(name)
        return started.value.suggested_filename, started.value.path().read_bytes()
