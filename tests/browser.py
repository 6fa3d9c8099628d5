"""Opening a report in headless Chromium, as its reader would."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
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
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--allow-file-access-from-files",
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]
# Reports run no scripts, so a page around one does the measuring.
FRAME = """<!doctype html><meta charset="utf-8"><pre></pre><iframe src="URI" width="1200"></iframe><script>
onload = () => {
  const frame = document.querySelector("iframe"), page = frame.contentDocument, root = page.documentElement;
  const all = (selector) => [...page.querySelectorAll(selector)];
  const overflows = (width) => { frame.width = width; frame.offsetWidth; return root.scrollWidth > root.clientWidth; };
  const links = all("[src], [href]").map((one) => one.getAttribute("src") ?? one.getAttribute("href"));
  document.querySelector("pre").textContent = JSON.stringify({
    text: page.body.innerText,
    verdict: page.querySelector(".verdict").innerText,
    sections: all("h2").map((one) => one.textContent),
    images: all("img").map((one) => one.alt),
    faults: [
      ...all("img").filter((one) => !one.naturalWidth || !one.alt).map((one) => `broken image: ${one.alt}`),
      ...links.filter((link) => !/^(data:|#)/.test(link)).map((link) => `outside link: ${link}`),
      ...all("script").map(() => "script"),
      ...[1200, 400].filter(overflows).map((width) => `wider than a window of ${width} pixels`),
    ],
  });
};
</script>"""


class Shown(NamedTuple):
    text: str
    verdict: str
    sections: list[str]
    images: list[str]  # the description of each


def open_page(path: Path) -> Shown:
    """What the page shows. Fails if an image is broken, it needs a script or another file, or it scrolls sideways."""
    with TemporaryDirectory() as folder:
        frame = Path(folder) / "frame.html"
        frame.write_text(FRAME.replace("URI", path.absolute().as_uri()))
        dom = chromium("--dump-dom", frame.as_uri())
    shown = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.DOTALL)[1]))
    faults = shown.pop("faults")
    assert not faults, faults
    return Shown(**shown)


def chromium(*arguments: str) -> str:
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [program, *FLAGS, f"--user-data-dir={profile}", *arguments]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
