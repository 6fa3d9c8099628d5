import pytest

from tests.runtime.server.serving import colour_model, serving


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    return colour_model(tmp_path_factory.mktemp("served") / "colours.onnx")


@pytest.fixture(scope="module")
def server(colours):
    with serving(colours) as running:
        yield running
        running.wait_until_idle()
