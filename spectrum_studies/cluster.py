"""A sweep on a Slurm cluster: one job array, with a job for each run. docs/study.md describes it."""

import hashlib
import os
import shlex
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mdl_tools.errors import InputError, require, require_positive
from mdl_tools.observer import Observer
from spectrum_core.data import load_data
from spectrum_core.data.readers import NAMES
from spectrum_core.failures import first_line, warn_of_fallback
from spectrum_core.files import claimed
from spectrum_core.options import RunConfig
from spectrum_studies.cluster_job import Job
from spectrum_studies.workers import SweepResult, fetch_downloads, unfinished

FOLDER = "slurm"  # in the sweep's folder, for submitit's files
MINUTES = 60  # a job's time limit, unless one is given. A run that needs more goes on in the next turn
WARNING_SECONDS = 90  # before that limit, Slurm tells the run to save
TURNS = 1000  # of a run whose time is up. Each turn saves its progress, so this only stops one that never takes a step
ATTEMPTS = 3  # jobs for a run whose jobs die
MAX_ARRAY = 1000  # Slurm's default limit. A larger sweep takes one array after another
POLL_SECONDS = 15  # a cluster's controller serves everyone, and must not be asked more often
PATIENCE = 40  # polls in a row that the controller may fail to answer

DIED = ("FAILED", "NODE_FAIL", "BOOT_FAIL", "PREEMPTED", "TIMEOUT")  # the states after which another job may do better
GONE = "no longer listed"  # Slurm forgets a job some minutes after its end
ENDED = (*DIED, "CANCELLED", "OUT_OF_MEMORY", "DEADLINE", GONE)
# sbatch's options that the sweep sets, or cannot honour.
RESERVED = ("array", "job-name", "output", "error", "signal", "chdir", "nodes", "ntasks", "ntasks-per-node", "wait")


def sweep(
    configs: Sequence[RunConfig],
    out: Path,
    options: Mapping[str, Any],
    jobs: int | None = None,
    observer: Observer | None = None,
    *,
    threads: int = 1,
) -> SweepResult:
    """As `workers.sweep`, with each run in a job. It waits for them, and Ctrl-C cancels them.

    If this process dies instead, the jobs go on, and the same sweep takes up the waiting again.

    Arguments:
        out: The folder that holds the runs' folders. Every node must see it.
        options: sbatch's, as in {"partition": "gpu", "gpus": 1}. `time` is in minutes, and True stands for a bare flag.
        jobs: The most that run at a time.
    """
    require_positive(jobs=jobs, threads=threads)
    observer, result = observer or Observer(), SweepResult()
    queue = _Queue(out / FOLDER, options, jobs, threads)
    with claimed(queue.folder / "jobs"):  # a second sweep would submit the same runs again
        waiting = queue.take_over(unfinished(configs, result))
        _require_data(waiting)
        fetch_downloads(waiting)
        if queue.watched:
            observer.note(f"The queue still holds the jobs of {len(queue.watched)} of the runs.")
        try:
            while waiting or queue.watched:
                observer.advance(result.ended, len(configs), {"failed": len(result.failed)})
                if not queue.watched:
                    observer.note(queue.submit(waiting[:MAX_ARRAY]))
                    del waiting[:MAX_ARRAY]
                time.sleep(POLL_SECONDS)
                if died := queue.collect(result):
                    observer.note(f"Some jobs died, and their runs go on. {queue.submit(died)}")
        except KeyboardInterrupt:
            queue.cancel()
            raise
    observer.advance(len(configs), len(configs), {"failed": len(result.failed)})
    return result


def _require_data(configs: Sequence[RunConfig]) -> None:
    """A mistyped name or path costs no job."""
    for config in {config.data: config for config in configs}.values():
        if config.data not in NAMES and not Path(config.data).exists():
            load_data(config)


def _clusters(parameters: Mapping[str, Any]) -> list[str]:
    """The flag with which `squeue` and `scancel` look where sbatch sent the jobs. Its variable outranks a script."""
    named = os.environ.get("SBATCH_CLUSTERS") or parameters.get("clusters") or parameters.get("cluster")
    return [f"--clusters={named}"] if named else []


def _slurm(*command: str) -> "subprocess.CompletedProcess[str]":
    """A user's SQUEUE_PARTITION, and its like, would hide jobs."""
    unfiltered = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    return subprocess.run(command, capture_output=True, text=True, check=False, env=unfiltered)


def _parameters(options: Mapping[str, Any], threads: int, warning_signal: str) -> dict[str, Any]:
    """For submitit, which must know the time limit, and passes the other options on to sbatch."""
    given = {name.lstrip("-").replace("_", "-"): value for name, value in options.items()}
    taken = sorted(given.keys() & set(RESERVED))
    require(not taken, f"a sweep sets Slurm's {', '.join(taken)} itself; leave it out")
    minutes = str(given.pop("time", MINUTES))
    require(
        minutes.isdecimal() and int(minutes) >= 5,
        f"give Slurm's time in minutes, and at least 5, as in time=240; got {minutes}",
    )
    others = {name.replace("-", "_"): value for name, value in given.items()}  # submitit's spelling, to replace its own
    ours = {"cpus_per_task": threads, "requeue": True, "signal": f"B:{warning_signal}@{WARNING_SECONDS}"}
    return {"time": int(minutes), "additional_parameters": ours | others}


class _Queue:
    """A sweep's jobs. Their states come from `squeue`: submitit asks `sacct`, which not every cluster has."""

    def __init__(self, folder: Path, options: Mapping[str, Any], jobs: int | None, threads: int) -> None:
        try:
            import submitit
        except ImportError:
            raise InputError("a sweep on Slurm needs submitit; install it with: pip install submitit") from None
        parameters = _parameters(options, threads, submitit.JobEnvironment.USR_SIG)
        require(submitit.SlurmExecutor.affinity() > 0, "Slurm's commands were not found; start this on a login node")
        self.folder = folder.resolve()
        require("%" not in str(self.folder), f"Slurm takes the % in {self.folder} for a pattern; give another --out")
        self.name = f"sweep-{hashlib.sha256(bytes(self.folder)).hexdigest()[:8]}"
        self.submitit, self.threads = submitit, threads
        # Python takes the batch script's place. Under `srun`, a preempted job is killed at once, with no time to save.
        self.executor = submitit.SlurmExecutor(self.folder, TURNS, python=f"exec {shlex.quote(sys.executable)}")
        self.executor.update_parameters(
            job_name=self.name, array_parallelism=jobs or MAX_ARRAY, stderr_to_stdout=True, use_srun=False, **parameters
        )
        self.selection = ["--me", f"--name={self.name}", *_clusters(parameters["additional_parameters"])]
        self.watched: dict[str, RunConfig] = {}  # by job
        self.attempts: Counter[Path] = Counter()

    def take_over(self, configs: Sequence[RunConfig]) -> list[RunConfig]:
        """Watch the runs whose jobs are still in the queue, and return the others."""
        waiting = {config.out.name: config for config in configs}
        for number, state in self._states(tries=1).items():
            job: Any = self.submitit.SlurmJob(self.folder, number)
            if state not in (*ENDED, "COMPLETED") and job.paths.submitted_pickle.exists():
                (submitted,) = job.submission().args
                if submitted.out.name in waiting:
                    self.watched[number] = waiting.pop(submitted.out.name)
        return list(waiting.values())

    def submit(self, configs: Sequence[RunConfig]) -> str:
        """Returns a sentence on what was submitted."""
        try:
            jobs = self.executor.map_array(Job(self.threads), configs)
        except self.submitit.core.utils.FailedJobError as error:
            raise InputError(f"Slurm refused the jobs: {first_line(error)}") from None
        for job, config in zip(jobs, configs, strict=True):
            self.watched[job.job_id] = config
            self.attempts[config.out] += 1
        array = jobs[0].job_id.partition("_")[0]
        return f"Submitted job {array}, for {len(jobs)} of the runs. The logs are in {self.folder}."

    def collect(self, result: SweepResult) -> list[RunConfig]:
        """Put the runs that have ended into `result`. Returns those whose jobs died, and that get another."""
        states, died = self._states(PATIENCE), []
        for number, config in list(self.watched.items()):
            job: Any = self.submitit.SlurmJob(self.folder, number)
            state = states.get(number, GONE)
            if job.paths.result_pickle.exists():
                self._report(job, config.out, result)
            elif state not in ENDED:  # a COMPLETED job's result is on its way through the file system
                continue
            elif state in DIED and self.attempts[config.out] < ATTEMPTS:
                died.append(config)
            else:
                result.failed[config.out] = f"its job ended without a result ({state}); see {job.paths.stdout}"
            del self.watched[number]
        return died

    def _report(self, job: Any, out: Path, result: SweepResult) -> None:
        try:
            failure, notes = job.result()
        except self.submitit.core.utils.FailedJobError:
            failure, notes = f"its job failed; see {job.paths.stdout}", []
        for note in notes:
            warn_of_fallback(note)
        result.add(out, failure)

    def _states(self, tries: int) -> dict[str, str]:
        """The state of each job of this sweep that Slurm still lists."""
        for tried in range(tries):
            time.sleep(POLL_SECONDS if tried else 0)
            answer = _slurm(
                "squeue", *self.selection, "--all", "--array", "--states=all", "--noheader", "--format=%i %T"
            )
            if answer.returncode == 0:  # with --clusters, a line "CLUSTER: NAME" comes before each one's jobs
                return dict(line.split() for line in answer.stdout.splitlines() if line[:1].isdigit())
        raise InputError(f"Slurm does not answer ({answer.stderr.strip()}); start the sweep again when it does")

    def cancel(self) -> None:
        _slurm("scancel", *self.selection)
        for number in self.watched:  # the jobs take a while to end, and the next sweep must not take them over
            self.submitit.SlurmJob(self.folder, number).paths.submitted_pickle.unlink(missing_ok=True)
