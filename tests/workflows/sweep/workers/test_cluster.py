"""What a task does in its worker. tests/commands has whole sweeps on a real cluster."""

import logging
from unittest import mock

from dgdeploy.workflows.sweep.workers import cluster


def test_every_warning_of_a_cell_comes_back(caplog, monkeypatch):
    log, warnings = logging.getLogger("dgdeploy"), [f"Leaving out {index}.jpg" for index in range(2500)]
    caplog.set_level(logging.INFO, log.name)  # so that the level is put back afterwards
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(cluster, "run_cell", lambda *_: [log.info("Step 1"), *map(log.warning, warnings)])
    assert cluster._run(mock.Mock(), mock.MagicMock()) == (None, [(logging.WARNING, text) for text in warnings])
