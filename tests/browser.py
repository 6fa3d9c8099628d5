"""Opening a report or a served page in headless Chromium, as its reader would."""

import json
import os
import select
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import NamedTuple

import pytest

# Markup, mathtext, a name that legends hide, control characters, bytes that are not UTF-8, other scripts, great length.
AWKWARD_NAMES = [
    '<img src=x onerror="alert(1)">',
    r"$\frac{a$ & {{ 7 * 7 }}",
    "_private",
    "bell\a\x1b[31m",
    "caf\udce9",
    "猫と犬 кошка قطة बिल्ली",
    "long" * 60,
]
PATIENCE = 120
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-pipe",
    "--no-proxy-server",
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]
LAYOUTS = {"a desktop": (1200, "screen"), "a phone": (390, "screen"), "A4": (718, "print")}
CONTENT = """(() => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const links = all("[src], [href]").map((one) => one.getAttribute("src") ?? one.getAttribute("href"));
  return {
    text: document.body.innerText,
    verdict: document.querySelector(".verdict").innerText,
    sections: all("h2").map((one) => one.textContent),
    images: all("img").map((one) => one.alt),
    faults: [
      ...all("img").filter((one) => !one.naturalWidth || !one.alt).map((one) => `broken image: ${one.alt}`),
      ...links.filter((link) => !/^(data:|#)/.test(link)).map((link) => `outside link: ${link}`),
      ...all("script").map(() => "script"),
    ],
  };
})()"""
# Only a confusion matrix may scroll sideways, and only on a screen.
CUT_OFF = """[...document.querySelectorAll("html, figure, figure > *")]
  .filter((one) => one.scrollWidth > one.clientWidth + 1)
  .filter((one) => matchMedia("print").matches || !one.querySelector(":scope > .matrix"))
  .map((one) => one.innerText.slice(0, 60) || one.tagName)"""


class Shown(NamedTuple):
    text: str
    verdict: str
    sections: list[str]
    images: list[str]  # the description of each


def open_page(path: Path) -> Shown:
    """What the page shows. Fails if it is broken, needs a script or a file, holds a full path, or is cut off."""
    with live_page(path.absolute().as_uri()) as page:
        page.resize(1200, 900)
        shown = page.evaluate(CONTENT)
        faults = shown.pop("faults")
        for name, (width, media) in LAYOUTS.items():
            page.resize(width, 900)
            page.call("Emulation.setEmulatedMedia", media=media)
            faults += [f"cut off on {name}: {part}" for part in page.evaluate(CUT_OFF)]
    assert not faults, faults
    assert f"{gettempdir()}/" not in shown["text"], "a full path"
    return Shown(**shown)


class LivePage:
    """A tab, driven over the DevTools pipe. Its input comes from the browser, as a person's does."""

    def __init__(self, process: subprocess.Popen, url: str) -> None:
        self.errors: list[str] = []  # exceptions, and whatever the page's content policy blocked
        self._process, self._unread, self._calls, self._session = process, b"", 0, {}
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **tab, flatten=True)
        self.call("Runtime.enable")
        self.call("Log.enable")
        self.call("Page.navigate", url=url)
        self.wait_for("location.protocol != 'about:' && document.readyState == 'complete'")

    def call(self, method: str, **parameters: object) -> dict:
        self._calls += 1
        request = {"id": self._calls, "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != self._calls:
            source = message.get("params", {}).get("entry", {}).get("source")
            if message.get("method") == "Runtime.exceptionThrown" or source == "security":
                self.errors.append(json.dumps(message))
        assert "result" in message, message
        return message["result"]

    def evaluate(self, expression: str) -> object:
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    def wait_for(self, expression: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while not self.evaluate(expression):
            assert time.monotonic() < deadline, (expression, self.errors)
            time.sleep(0.05)

    def drop(self, paths) -> None:
        data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
        for step in ("dragEnter", "dragOver", "drop"):
            self.call("Input.dispatchDragEvent", type=step, x=300, y=150, data=data)

    def resize(self, width: int, height: int) -> None:
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def shows(self, element: str) -> bool:
        """Whether both ends of the element that an expression gives are in the window, with nothing over them."""
        return self.evaluate(f"""((element) => {{
            const box = element.getBoundingClientRect(), x = box.left + box.width / 2;
            return [box.top + 2, box.bottom - 2].every((y) => element.contains(document.elementFromPoint(x, y)));
        }})({element})""")

    def enter(self, text: str) -> None:
        """Type into whatever has the focus, and press Enter."""
        self.call("Input.insertText", text=text)
        self.call("Input.dispatchKeyEvent", type="keyDown", key="Enter", text="\r", windowsVirtualKeyCode=13)

    def _receive(self) -> dict:
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], PATIENCE)[0], "Chromium does not answer"
            more = self._process.stdout.read(2**16)
            assert more, "Chromium has ended"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)


@contextmanager
def live_page(url: str):
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    on_its_descriptors = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with (
        TemporaryDirectory(ignore_cleanup_errors=True) as profile,
        subprocess.Popen([*on_its_descriptors, program, *FLAGS, f"--user-data-dir={profile}"], **pipes) as process,
    ):
        try:
            yield LivePage(process, url)
        finally:
            process.terminate()
