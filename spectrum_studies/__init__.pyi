from .activations import run_record
from .certificate import Certificate
from .certification import certify
from .comparing import compare, record_of
from .comparison import Comparison
from .record_files import Activity, Label, Outcomes, Run, RunRecord, load_record, save_record
from .sweeping import Observer, SweepResult, sweep
from .tables import read_table
from .trained import SampleTable, encode, load, predict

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
    "load",
    "load_record",
    "predict",
    "read_table",
    "record_of",
    "run_record",
    "save_record",
    "sweep",
]
