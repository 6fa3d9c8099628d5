"""A real server in a thread, on a small classifier whose answers are known."""

import http.client
import io
import json
import socket
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress

import httpx
import numpy as np
import onnx
from PIL import Image

from dgdeploy.data.pixels import load_pixels
from dgdeploy.manifest import ONNX_METADATA_KEY, ClassifierInfo, Manifest, Preprocessing
from dgdeploy.runtime import Classifier
from dgdeploy.runtime.server.access import Access, listen
from dgdeploy.runtime.server.endpoints import Endpoints
from dgdeploy.runtime.server.limits import Limits
from dgdeploy.runtime.server.run import create_server, run_server
from tests.runtime import graphs

CLASSES = ["<img src=x onerror=alert(1)>", "猫: cat", 'blue "sky"\n']
PREPROCESSING = Preprocessing(height=4, width=6, mean=(0, 0, 0), std=(1, 1, 1))
TEMPERATURE = 0.5
PATIENCE = 120


def colour_model(path, *, takes_floats=False, **info):
    """Its logits are an image's mean red, green and blue, from 0 to 1. Its features are those, twice."""
    if takes_floats:
        images, steps, axes = "float[N, 3, 4, 6]", "scaled = Identity(images)", [2, 3]
    else:
        images, steps, axes = "uint8[N, 4, 6, 3]", "real = Cast<to = 1>(images)\nscaled = Div(real, full)", [1, 2]
    text = f"""colours ({images} images) => (float[N, 3] logits, float[N, 6] features) {{
        {steps}
        logits = ReduceMean<keepdims = 0>(scaled, axes)
        features = Concat<axis = 1>(logits, logits)
    }}"""
    model = onnx.load(graphs.save(path, text, full=np.array(255, np.float32), axes=np.array(axes)))
    described = ClassifierInfo(classes=CLASSES, preprocessing=PREPROCESSING, temperature=TEMPERATURE, **info)
    manifest = Manifest(kind="classifier", versions={}, classifier=described)
    onnx.helper.set_model_props(model, {ONNX_METADATA_KEY: manifest.model_dump_json()})
    onnx.save(model, path)
    return path


def png(colour, size=(20, 10)):
    Image.new("RGB", size, colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def pixels(*colours):
    return np.stack([load_pixels(png(colour), PREPROCESSING) for colour in colours])


def probabilities(colour):
    odds = np.exp(np.array(colour) / 255 / TEMPERATURE)
    return odds / odds.sum()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


class Server:
    """`with server.paused():` keeps the model busy, and `batches` lists the sizes that it has been given."""

    def __init__(self, classifier, stack, access, limits, port):
        self.batches, self._running, run = [], threading.Event(), classifier.session.run
        self.endpoints = stack.enter_context(closing(Endpoints(classifier, limits)))
        self.classifier, self.held, self._stack = classifier, self.endpoints.capacity.held, stack
        self._running.set()

        def watched_run(feeds):
            self.batches.append(len(feeds["images"]))
            self._running.wait()
            return run(feeds)

        classifier.session.run = watched_run
        self.listener = listener = stack.enter_context(listen("127.0.0.1", port))
        self.port, uvicorn = listener.getsockname()[1], create_server(self.endpoints, access)
        self.url = f"http://127.0.0.1:{self.port}"
        thread = threading.Thread(target=run_server, args=(uvicorn, listener, limits))
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, uvicorn, "should_exit", True)
        self.http = stack.enter_context(
            httpx.Client(base_url=self.url, timeout=PATIENCE, trust_env=False, verify=False)
        )

    @contextmanager
    def paused(self):
        self._running.clear()
        try:
            yield
        finally:
            self._running.set()

    def classify(self, *files, **options):
        parts = [("image", (f"{index}.png", content)) for index, content in enumerate(files)]
        return self.http.post("/v1/classify", files=parts, **options)

    def send(self, request):
        return self._stack.enter_context(sent(self.port, request))

    def wait_until_idle(self):
        wait_until(lambda: not any(self.held.values()))


@contextmanager
def serving(model, access=None, backend="auto", port=0, **limits):
    with Classifier.load(model, backend, "cpu") as classifier, ExitStack() as stack:
        yield Server(classifier, stack, access or Access(), Limits(**limits), port)


def sent(port, request):
    connection = socket.create_connection(("127.0.0.1", port), PATIENCE)
    connection.sendall(request)
    return connection


def is_listening(port):
    with suppress(ConnectionError), sent(port, b""):
        return True
    return False


def answer_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read()), response.headers
