"""A benchmark's runs, which a sweep's workers train. Of each, only its outcome is kept, in a small file."""

import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from mdl_tools.observer import Observer
from multiview import MultiviewConfig, train_and_test
from spectrum_core.data import Dataset, load_data
from spectrum_core.files import write_bytes
from spectrum_core.options import settings_of
from spectrum_studies import workers
from spectrum_studies.real_views.protocol import MISSING_RATES, Part, held_out_cells
from spectrum_studies.real_views.report import Outcome


@dataclass(frozen=True)
class Runner:
    dataset: Dataset
    folder: Path
    jobs: int | None
    threads: int

    def outcomes(self, runs: Sequence[tuple[MultiviewConfig, Part]], observer: Observer) -> list[Outcome]:
        """A run that the folder has, with the same settings on the same samples, is not trained again."""
        named = [(replace(config, out=self._file_of(config, part)), part) for config, part in runs]
        waiting = {config: functools.partial(_train, part) for config, part in named if not config.out.exists()}
        workers.train_all(waiting, workers.SweepResult(), self.jobs, self.threads, observer).require_no_failure()
        return [Outcome(**json.loads(config.out.read_bytes())) for config, _ in named]

    def _file_of(self, config: MultiviewConfig, part: Part) -> Path:
        samples = part.of(self.dataset)
        identity = settings_of(config), samples.train.fingerprint(), samples.held_out.fingerprint()
        return self.folder / f"{hashlib.sha256(repr(identity).encode()).hexdigest()[:20]}.json"


def _train(part: Part, config: MultiviewConfig) -> None:
    samples = part.of(load_data(config).loaded())
    tested = train_and_test(config, samples, held_out_cells(samples.held_out, config.seed))
    accuracies = tested.is_right.view(len(MISSING_RATES), -1).double().mean(1).tolist()
    outcome = Outcome(accuracies, tested.distinct_components, tested.attention_bits)
    write_bytes(config.out, json.dumps(asdict(outcome)).encode())
