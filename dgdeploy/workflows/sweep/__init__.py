"""Training and scoring recipes over domain splits and seeds. docs/sweep.md is the manual."""

from dgdeploy.workflows.sweep.cell import Cell, run_cell
from dgdeploy.workflows.sweep.formats import render
from dgdeploy.workflows.sweep.run import SweepResult, sweep
from dgdeploy.workflows.sweep.table import Table

__all__ = ["Cell", "SweepResult", "Table", "render", "run_cell", "sweep"]
