"""Whether two forms of a model give the same answers."""

from dgdeploy.evaluation.parity.check import check_parity

__all__ = ["check_parity"]
