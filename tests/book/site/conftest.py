"""A browser, and the site that `make html` built. `make pages` runs these tests."""

import os
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
from playwright.sync_api import expect

from fedbook.site import MATHJAX
from fedbook.site.browser import chromium, find_chromium
from fedlib import InputError

SITE = Path(__file__).parents[3] / "_build/html"
expect.set_options(timeout=60_000)  # The chapters may be running too.


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


def lacking(reason):
    stop = pytest.fail if os.environ.get("FEDLIB_REQUIRE_BROWSER") else pytest.skip
    stop(f"The pages were not opened in a browser. {reason}")


@pytest.fixture(scope="session")
def site():
    try:
        find_chromium()
    except InputError as error:
        lacking(error)
    if not (SITE / "index.html").exists():
        lacking("Run `make html` first.")
    if not (SITE / MATHJAX).exists():
        lacking("The site has no MathJax. Install npm, and run `make html` again.")
    return SITE


@pytest.fixture(scope="session")
def browser(site):
    with chromium() as running:
        yield running


@pytest.fixture(scope="session")
def serve():
    """Serve a folder on loopback, and give its address."""
    with ExitStack() as servers:

        def start(folder):
            handler = partial(Quiet, directory=folder)
            server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
            servers.enter_context(server)
            Thread(target=server.serve_forever, daemon=True).start()
            servers.callback(server.shutdown)
            return f"http://127.0.0.1:{server.server_port}"

        yield start


@pytest.fixture(scope="session")
def address(site, serve):
    return serve(site)


@pytest.fixture(scope="session")
def page(browser):
    """One tab for all, so that scripts are fetched and compiled once."""
    with browser.new_page() as tab:
        yield tab
