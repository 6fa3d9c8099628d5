"""The paths, as an ASGI application."""

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from dgdeploy.runtime.server.access import Access
from dgdeploy.runtime.server.answers import refusal_response
from dgdeploy.runtime.server.endpoints import Endpoints
from dgdeploy.runtime.server.gate import Gate
from dgdeploy.runtime.server.limits import Refusal


def create_app(endpoints: Endpoints, access: Access) -> FastAPI:
    """Plain routes, since FastAPI's parameters would read a whole body, unbounded, before a handler could refuse."""
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _no_such_route},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(Gate, access=access, metrics=endpoints.counts)
    app.add_route("/v1/classify", endpoints.classify, ["POST"])
    app.add_route("/v1/model", endpoints.model_file)
    for model in ("/v2/models/{model}", "/v2/models/{model}/versions/{version}"):
        app.add_route(f"{model}/infer", endpoints.infer, ["POST"])
        app.add_route(model, endpoints.model_metadata)
        app.add_route(f"{model}/config", endpoints.model_config)
        app.add_route(f"{model}/ready", endpoints.model_ready)
    app.add_route("/v2", endpoints.server_metadata)
    app.add_route("/v2/health/live", endpoints.health)
    app.add_route("/v2/health/ready", endpoints.health)
    app.add_route("/metrics", endpoints.metrics)
    app.add_route("/", endpoints.page)
    return app


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    remedy = "POST image files to /v1/classify, or use the Open Inference Protocol under /v2."
    return refusal_response(Refusal(error.detail, remedy, error.status_code, dict(error.headers or {})))
