"""Opens reports in headless Chromium, and fails on a request, a console message or an overflow.

    python benchmarks/reports.py FOLDER [MODEL ...]

It writes the report of each gallery model that FOLDER lacks, and checks every page there at the
width of a desktop and of a phone. Beside each it leaves pictures and a PDF, to be looked at.
"""

import base64
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from bayeswork import cli, modelfile

FLAGS = (
    "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-sync "
    "--disable-background-networking --disable-component-update --remote-debugging-pipe"
)
WIDTHS = {"desktop": 950, "phone": 375}
MEASURE = """({
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    broken: [...document.images].filter(image => !image.naturalWidth).length,
})"""


class Browser:
    """Chromium's DevTools protocol, over the pipes 3 and 4."""

    def __init__(self, profile: str) -> None:
        self.process = subprocess.Popen(
            ["sh", "-c", f'exec chromium {FLAGS} --user-data-dir="$0" 3<&0 4>&1 >&2', profile],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.unread, self.events, self.session = b"", [], {}
        target = self.ask("Target.createTarget", url="about:blank")
        self.session = self.ask("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.ask(f"{domain}.enable")

    def ask(self, method: str, **params: Any) -> dict[str, Any]:
        message = {"id": 1, "method": method, "params": params, **self.session}
        os.write(self.process.stdin.fileno(), json.dumps(message).encode() + b"\0")
        while "id" not in (reply := self.receive()):
            pass
        return reply["result"]

    def receive(self) -> dict[str, Any]:
        while b"\0" not in self.unread:
            if not (more := os.read(self.process.stdout.fileno(), 1 << 20)):
                sys.exit("Chromium has stopped, or is not installed.")
            self.unread += more
        message, _, self.unread = self.unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def open(self, page: Path) -> None:
        self.events.clear()
        self.ask("Page.navigate", url=page.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()

    def seen(self, *methods: str) -> list[dict[str, Any]]:
        return [event["params"] for event in self.events if event.get("method") in methods]


def faults(browser: Browser, page: Path) -> list[str]:
    found = []
    for device, width in WIDTHS.items():
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.ask("Emulation.setDeviceMetricsOverride", **size)
        browser.open(page)
        measured = browser.ask("Runtime.evaluate", expression=MEASURE, returnByValue=True)
        found += [f"{device}: {k} {v}" for k, v in measured["result"]["value"].items() if v]
        urls = [each["request"]["url"] for each in browser.seen("Network.requestWillBeSent")]
        found += [url for url in urls if url != page.as_uri() and not url.startswith("data:")]
        logs = ("Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown")
        found += [str(entry)[:200] for entry in browser.seen(*logs)]
        picture = browser.ask("Page.captureScreenshot", captureBeyondViewport=True)
        page.with_suffix(f".{device}.png").write_bytes(base64.b64decode(picture["data"]))
    page.with_suffix(".pdf").write_bytes(base64.b64decode(browser.ask("Page.printToPDF")["data"]))
    return found


def main(folder: Path, names: list[str]) -> bool:
    folder.mkdir(exist_ok=True)
    for name in names or modelfile.gallery():
        if not (page := folder / f"{name}.html").exists():
            cli.main(["analyze", name, "--seed", "1", "--report", str(page)], standalone_mode=False)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        browser = Browser(profile)
        try:
            results = {page.name: faults(browser, page) for page in sorted(folder.glob("*.html"))}
        finally:
            browser.process.terminate()
            browser.process.wait()
    for name, found in results.items():
        print(f"{name}: {'; '.join(found) or 'clean'}")
    return any(results.values())


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute(), sys.argv[2:]))
