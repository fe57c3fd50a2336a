from .activations import run_record
from .certificate import Certificate
from .certification import certify
from .comparison import Comparison, compare, record_of
from .per_sample import SampleTable, encode, predict
from .record_files import load_record, save_record
from .records import Activity, Label, Outcomes, Run, RunRecord
from .sweeping import Observer, SweepResult, sweep
from .tables import read_table

__all__ = [
    "Activity",
    "Certificate",
    "Comparison",
    "Label",
    "Observer",
    "Outcomes",
    "Run",
    "RunRecord",
    "SampleTable",
    "SweepResult",
    "certify",
    "compare",
    "encode",
    "load_record",
    "predict",
    "read_table",
    "record_of",
    "run_record",
    "save_record",
    "sweep",
]
