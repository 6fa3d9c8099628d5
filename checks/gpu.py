"""Check dgdeploy on this machine's GPU, and write one report, gpu-check.json.

    python -m checks.gpu                    `doctor --self-test`, and then the tests marked `gpu`
    python -m checks.gpu --download 3.12    on a machine with a network, fetch small wheels into .wheels/

The second is for a GPU machine that has PyTorch, ONNX and pytest on that Python, and no network. With .wheels/ beside
it, the first uses them without changing that environment. This file imports nothing that such a machine may lack.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

from checks.shell import ROOT, require, run

REPORT, WHEELS = ROOT / "gpu-check.json", ROOT / ".wheels"
# What an image made for PyTorch tends to lack, or to have in too old a release. They come to about 12 MB.
SMALL_PACKAGES = (
    *("pydantic", "pydantic-core", "annotated-types", "typing-inspection", "typing-extensions"),
    *("typer", "annotated-doc", "onnx-ir", "timm", "pillow-heif", "tifffile", "tomli-w"),
)
PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_27_x86_64", "manylinux2014_x86_64")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--download", metavar="PYTHON_VERSION")
    if version := parser.parse_args().download:
        download_wheels(version)
        return
    with TemporaryDirectory(prefix="dgdeploy-gpu-check-") as folder:
        use_wheels(Path(folder, "packages"))
        sys.exit(0 if check(Path(folder)) else 1)


def download_wheels(python: str) -> None:
    for old in WHEELS.glob("*.whl"):  # two releases of one package could not be installed together
        old.unlink()
    target = ["--python-version", python, "--only-binary=:all:", *(f"--platform={name}" for name in PLATFORMS)]
    pinned = ["--no-deps", "--constraint", ROOT / "constraints.txt", *SMALL_PACKAGES]
    run(sys.executable, "-m", "pip", "download", "--dest", WHEELS, *target, *pinned)
    print(f"Wrote {sum(path.stat().st_size for path in WHEELS.iterdir()) / 1e6:.0f} MB to {WHEELS.name}/")


def use_wheels(target: Path) -> None:
    if wheels := sorted(WHEELS.glob("*.whl")):
        run(sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target", target, *wheels)
        sys.path.insert(0, str(target))
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, [ROOT, target]))


def check(scratch: Path) -> bool:
    require(
        find_spec("pydantic"),
        "Skipped every check, because dgdeploy cannot start without pydantic. If this machine has no network, run "
        f"`make gpu-wheels GPU_PYTHON={sys.version_info.major}.{sys.version_info.minor}` on one that has, "
        f"and bring {WHEELS.name}/ with the checkout.",
    )
    from dgdeploy.errors import DgdeployError
    from dgdeploy.runtime.device import resolve_device
    from dgdeploy.workflows.doctor.findings import Diagnosis, Finding

    try:
        resolve_device("cuda")
    except DgdeployError as error:
        sys.exit(f"Skipped every check. {error.cause.replace('--device cuda', 'This')}.")
    doctor = self_test(scratch / "doctor.json")
    findings = [Finding(**finding) for finding in doctor["findings"]]
    Diagnosis(findings, doctor["versions"]).write_report(REPORT)  # in case the tests are cut short
    findings += [Finding(*outcome) for outcome in gpu_tests(scratch / "tests.xml")]
    diagnosis = Diagnosis(findings, doctor["versions"], doctor["cuda_12_commands"])
    diagnosis.write_report(REPORT, ROOT)

    print()
    for reason, count in Counter(item.detail for item in findings if item.state == "skipped").items():
        print(f"Skipped {count}: {reason}")
    for item in findings:
        if item.state in ("absent", "problem"):
            print(f"{'Skipped' if item.state == 'absent' else 'FAILED'} {item.subject}: {item.detail}")
    print(f"Wrote {REPORT.name}: {dict(Counter(item.state for item in findings))}")
    return diagnosis.healthy


def self_test(report: Path) -> dict:
    status = subprocess.call([sys.executable, "-m", "dgdeploy", "doctor", "--self-test", "--out", report])
    if not report.exists():
        crash = {"subject": "doctor", "state": "problem", "detail": f"it ended with status {status}, and no report"}
        return {"findings": [crash], "versions": {}, "cuda_12_commands": []}
    doctor = json.loads(report.read_text(encoding="utf-8"))
    for finding in doctor["findings"]:
        if "built for the CPU only" in finding["detail"]:  # a user should fix that, but it is no fault of dgdeploy's
            finding["state"] = "absent"
    return doctor


def gpu_tests(results: Path) -> list[tuple[str, str, str]]:
    """Each test's name, state and reason."""
    if not find_spec("pytest"):
        return [("tests", "skipped", "the tests marked gpu need pytest")]
    # Only their own files, since the others import packages that have nothing to do with a GPU.
    files = [path for path in sorted(ROOT.glob("tests/**/test_*.py")) if "mark.gpu" in path.read_text(encoding="utf-8")]
    options = ["-m", "gpu", "--quiet", "--tb=short", "--continue-on-collection-errors", f"--junit-xml={results}"]
    status = subprocess.call([sys.executable, "-m", "pytest", *options, *files], cwd=ROOT)
    if status not in (0, 1):
        return [("tests", "problem", f"pytest ended with status {status}")]
    return [_outcome(test) for test in ElementTree.parse(results).iter("testcase")]


def _outcome(test: ElementTree.Element) -> tuple[str, str, str]:
    name = f"{test.get('classname')}.{test.get('name')}".lstrip(".")
    for tag, state in (("failure", "problem"), ("error", "problem"), ("skipped", "skipped")):
        if (entry := test.find(tag)) is None:
            continue
        missing = re.search(r"No module named '(\w+)'", entry.text or "")
        if missing and entry.get("message", "").startswith("collection"):
            return name, "skipped", f"a file of tests needs {missing[1]}"
        return name, state, entry.get("message", "").partition("\n")[0]
    return name, "ok", "passed"


if __name__ == "__main__":
    main()
