"""The system's Chromium, kept off the network."""

import shutil
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

from tests.support.client import ADMIN_TOKEN
from tests.support.loopback import Loopback

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NO_CHROMIUM = "Chromium is not on PATH"

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_QUIET)


class Visitor:
    """A tab with nothing in its cache, which notes errors and refuses calls to other hosts."""

    def __init__(self, browser, base, **options):
        self.base = base
        self.problems = []
        self.context = browser.new_context(**options)
        self.context.route(lambda url: not url.startswith(f"{base}/"), self._refuse)
        self.page = page = self.context.new_page()
        page.on("console", lambda note: note.type == "error" and self.problems.append(note.text))
        page.on("pageerror", lambda error: self.problems.append(str(error)))

    def open(self, url, token=ADMIN_TOKEN):
        """From a cold link, through the sign-in form."""
        self.page.goto(url if "://" in url else f"{self.base}/ui/{url}")
        self.page.get_by_label("Token").fill(token)
        self.page.keyboard.press("Enter")
        self.page.wait_for_selector("main#content")
        return self.page

    def refresh(self):
        """As the timer would, without the wait."""
        with self.page.expect_response("**/_dash-update-component*"):
            self.page.evaluate("dispatchEvent(new Event('visibilitychange'))")

    def leave(self):
        self.context.close()

    def _refuse(self, route):
        self.problems.append(f"a request left the board: {route.request.url}")
        route.abort()


class Proxy(Loopback):
    """Serves `target` under a sub-path, which it may or may not strip."""

    PREFIX = "/ops/agents"

    def __init__(self, *, strips):
        super().__init__()
        self.url = self.address + self.PREFIX
        self.target = None
        self._strips = strips

    def _handle(self, request):
        path = request.path.removeprefix(self.PREFIX) if self._strips else request.path
        body = request.rfile.read(int(request.headers.get("content-length", 0)))
        with closing(HTTPConnection(urlsplit(self.target).netloc)) as upstream:
            upstream.request(request.command, path, body, dict(request.headers))
            reply = upstream.getresponse()
            request.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name != "transfer-encoding":
                    request.send_header(name, value)
            request.end_headers()
            request.wfile.write(reply.read())
