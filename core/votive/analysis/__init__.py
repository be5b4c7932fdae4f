"""Does voting pay on your task? Sample the questions once, then compare and diagnose offline."""

from votive.analysis.comparison import Comparison, compare
from votive.analysis.dependence import Dependency, dependency
from votive.analysis.diagnosis import Diagnosis, diagnose
from votive.analysis.evaluation import evaluate, plan
from votive.analysis.planning import Plan
from votive.analysis.questions import read_questions
from votive.analysis.recommendation import Recommendation
from votive.analysis.report import write_report
from votive.analysis.tables import Table, write_csv
from votive.recording import Example, Recording, replay

__all__ = [
    "Comparison",
    "Dependency",
    "Diagnosis",
    "Example",
    "Plan",
    "Recommendation",
    "Recording",
    "Table",
    "compare",
    "dependency",
    "diagnose",
    "evaluate",
    "plan",
    "read_questions",
    "replay",
    "write_csv",
    "write_report",
]
