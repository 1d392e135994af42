"""The console in headless Chromium. Any script error, CSP violation or external request fails a test.

Most tests share one `dishstream up`, and each publishes its dishes under its own source.
"""

import os
import re
import shutil
import subprocess
import sys
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from dishstream.deployment import connect
from harness.deployment import Deployment
from harness.polling import wait_until
from harness.programs import require_program
from harness.servers import find_free_port
from tests.support.api import ApiClient
from tests.support.services import skip_if_program_missing

DISABLED_FEATURES = ("gpu", "quic", "background-networking", "component-update", "sync")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="package")
def browser():
    with skip_if_program_missing():
        path = (
            shutil.which("google-chrome") or shutil.which("chromium-browser") or require_program("chromium")
        )
    flags = ["--no-first-run", *(f"--disable-{feature}" for feature in DISABLED_FEATURES)]
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=flags, chromium_sandbox=not is_root)


@pytest.fixture
def page(browser):
    violations = []

    def check_request(request):
        if not re.match(r"(blob:)?http://127\.0\.0\.1:", request.url) or "secret" in request.url:
            violations.append(request.url)

    with closing(browser.new_context()) as context:
        page = context.new_page()
        page.on("request", check_request)
        page.on("pageerror", violations.append)
        page.on("console", lambda message: "Policy" in message.text and violations.append(message.text))
        yield page
    assert violations == []


@pytest.fixture(scope="package")
def service(tmp_path_factory):
    """A client of `dishstream up`."""
    port, embedded = find_free_port(), Deployment.create(tmp_path_factory.mktemp("home"))
    command = [sys.executable, "-m", "dishstream_workers.cli", "up", "--port", str(port)]
    env = embedded.env | {
        "DISHSTREAM_SNAPSHOT_SECONDS": "0.2",
        "DISHSTREAM_REVIEWS_PER_MINUTE": "60000",
        "DISHSTREAM_AUDIT_FRACTION": "1",
    }
    with connect(embedded.settings) as deployment, subprocess.Popen(command, env=env) as process:
        try:
            client = ApiClient(port, deployment)
            wait_until(lambda: process.poll() is not None or client.responds_ok("/health/ready"), timeout=600)
            yield client
        finally:
            process.terminate()
