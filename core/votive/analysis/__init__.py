"""Find out if voting helps on your task: sample once, then compare and diagnose offline."""

from votive.analysis.comparison import Comparison, compare
from votive.analysis.datasets.questions import read_questions
from votive.analysis.diagnosis import Diagnosis, diagnose
from votive.analysis.evaluation import Plan, evaluate, plan
from votive.analysis.papers.diversity import Dependency, dependency
from votive.analysis.recommendation import Recommendation
from votive.analysis.replaying import replay
from votive.analysis.report.page import write_report
from votive.analysis.tables import Table, write_csv
from votive.storage.recording import Example, Recording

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
