"""What each path does."""

import asyncio
import io
from collections.abc import Sequence
from contextlib import closing

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import Request
from starlette.responses import Response

from dgdeploy import __version__
from dgdeploy.runtime.classifier import Classifier
from dgdeploy.runtime.results import Scores
from dgdeploy.runtime.server.answers import classify_response, infer_response, json_response
from dgdeploy.runtime.server.batcher import Batcher, Image
from dgdeploy.runtime.server.bodies import read_body
from dgdeploy.runtime.server.infer_request import JSON_LENGTH_HEADER, parse_request, whole_number
from dgdeploy.runtime.server.limits import Capacity, Limits, Place, Refusal, client_gone, unknown_parameter
from dgdeploy.runtime.server.metrics import Metrics
from dgdeploy.runtime.server.page import page_response
from dgdeploy.runtime.server.served_model import ServedModel
from dgdeploy.runtime.server.uploads import Upload

EXTENSIONS = ["binary_tensor_data", "classification", "model_configuration"]
MAX_TOP_K = 1_000_000  # more than there are classes gives them all, since a client need not know their number


class Endpoints:
    def __init__(self, classifier: Classifier, limits: Limits) -> None:
        self.model, self.limits, self.capacity = ServedModel(classifier, limits), limits, Capacity(limits)
        self.counts = Metrics(self.capacity)
        self._batcher = Batcher(classifier, self.counts.batches.observe)

    def close(self) -> None:
        self._batcher.close()

    async def classify(self, request: Request) -> Response:
        _require_known_query(request, "top_k")
        content_type = request.headers.get("content-type", "")
        with self.capacity.place() as place, closing(Upload(content_type, self.limits)) as upload:
            for asked in request.query_params.getlist("top_k"):
                upload.ask_for_top(asked)
            await read_body(request, self.limits, place, upload.write)
            upload.require_whole()
            top_k = 1 if upload.top_k is None else whole_number(upload.top_k, "top_k", MAX_TOP_K)
            scores = await self._scores(request, place, upload.images)
        return classify_response(upload.names, scores, self.model, top_k)

    async def infer(self, request: Request) -> Response:
        self.model.require_named(request.path_params)
        _require_known_query(request)
        with self.capacity.place() as place:
            with io.BytesIO() as body:
                await read_body(request, self.limits, place, body.write)
                json_length = request.headers.get(JSON_LENGTH_HEADER)
                asked, images = parse_request(body.getvalue(), json_length, self.model, self.limits)
            scores = await self._scores(request, place, images)
        return infer_response(asked, scores, self.model)

    async def page(self, request: Request) -> Response:
        return page_response()

    async def model_file(self, request: Request) -> Response:
        return json_response({"model": self.model.file_name})

    async def metrics(self, request: Request) -> Response:
        return Response(generate_latest(self.counts.registry), media_type=CONTENT_TYPE_LATEST)

    async def health(self, request: Request) -> Response:
        """The server answers only between loading its model and being told to stop, so live means ready."""
        return json_response({"live": True, "ready": True})

    async def server_metadata(self, request: Request) -> Response:
        return json_response({"name": "dgdeploy", "version": __version__, "extensions": EXTENSIONS})

    async def model_metadata(self, request: Request) -> Response:
        self.model.require_named(request.path_params)
        return json_response(self.model.metadata)

    async def model_config(self, request: Request) -> Response:
        self.model.require_named(request.path_params)
        return json_response(self.model.config)

    async def model_ready(self, request: Request) -> Response:
        self.model.require_named(request.path_params)
        return json_response({"name": self.model.name, "ready": True})

    async def _scores(self, request: Request, place: Place, images: Sequence[Image]) -> list[Scores]:
        place.take("images", len(images))
        answer = self._batcher.submit(images)

        async def notice_leaving() -> None:
            await request.receive()  # the body has been read, so the only message left is that the client has gone
            if not answer.done():
                answer.set_result([])

        leaving = asyncio.create_task(notice_leaving())
        scores = []
        try:
            scores = await answer
        finally:
            leaving.cancel()
            if not scores:
                self._batcher.withdraw(answer)
        if not scores and leaving.done():
            raise client_gone()
        if not scores:
            raise Refusal("The model failed to run", "Try again, and see the server's log.", 500)
        self.counts.count_images(scores)
        return scores


def _require_known_query(request: Request, *known: str) -> None:
    for name in request.query_params:
        if name not in known:
            raise unknown_parameter(name, known)
