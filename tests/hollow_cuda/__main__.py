"""Run a command on the hollow libraries: python -m tests.hollow_cuda dgdeploy doctor"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.hollow_cuda.libraries import build, why_unavailable

if reason := why_unavailable():
    sys.exit(f"Cannot run: {reason}.")
with TemporaryDirectory(prefix="hollow-cuda-") as folder:
    sys.exit(subprocess.call(sys.argv[1:], env=os.environ | build(Path(folder))))
