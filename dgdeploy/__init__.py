"""Train classifiers for unseen domains, export them with proof of parity, and run them fast."""

import os

__version__ = "0.4.0"

# Official builds of ONNX Runtime report their use to Microsoft unless this is set before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
