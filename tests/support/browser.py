"""Launches Chromium with name resolution restricted to one address."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from support.processes import find_program


@contextmanager
def launch_chromium(address="127.0.0.1"):
    flags = ["--disable-background-networking", f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {address}"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_program("chromium"), args=flags)
