"""The paper's evaluation protocol, its metrics, tables of several methods, and benchmark submissions."""

from solune.evaluation.comparison import Comparison, compare, load_methods
from solune.evaluation.protocol import Protocol
from solune.evaluation.report import Report
from solune.evaluation.scoring import evaluate
from solune.evaluation.submission import write_submission

__all__ = ["Comparison", "Protocol", "Report", "compare", "evaluate", "load_methods", "write_submission"]
