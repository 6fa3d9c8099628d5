"""The FastAPI handler that a user would write around the same ONNX file: `python -m benchmarks.plain_server MODEL`.

It gets what `serve` gets from its libraries: uvloop, httptools, no access log, and a thread for each usable core.
"""

import socket
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI, UploadFile
from PIL import Image

from dgdeploy.cores import usable_cores
from dgdeploy.runtime.artifact import open_artifact


def create_app(model: Path) -> FastAPI:
    info, options, app = open_artifact(model).classifier, onnxruntime.SessionOptions(), FastAPI()
    assert info
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    size = info.preprocessing.width, info.preprocessing.height

    @app.post("/v1/classify")
    def classify(image: UploadFile) -> dict:
        pixels = np.asarray(Image.open(image.file).convert("RGB").resize(size, Image.Resampling.BILINEAR))
        logits = session.run(["logits"], {"images": pixels[None]})[0][0]
        odds = np.exp(logits - logits.max())
        return {"predictions": [{"label": info.classes[odds.argmax()], "confidence": float(1 / odds.sum())}]}

    return app


if __name__ == "__main__":
    server = uvicorn.Server(uvicorn.Config(create_app(Path(sys.argv[1])), log_level="error", access_log=False))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f"http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr)
        server.run([listener])
