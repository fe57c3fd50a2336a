"""A sweep through submitit, on a pretend Slurm that runs the jobs in this process. `make slurm` takes a real one."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from submitit.core import submission, utils

from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.files import claimed
from spectrum_core.run_loop import _RunState
from spectrum_studies import cluster, cluster_job

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")

SIZES = {"train-size": 150, "batch-size": 50, "epochs": 2, "encoder": "mlp", "latent-dim": 2}  # 3 steps an epoch
SWEEP = ["sweep", "--data", "digits", "--json", *(word for item in SIZES.items() for word in ("--grid", *item))]


class Killed(BaseException):
    pass


class Slurm:
    """Each look at the queue gives every pending job a turn. `fates` says what meets a job at its next step 4."""

    def __init__(self, monkeypatch, folder):
        self.monkeypatch, self.folder = monkeypatch, folder
        self.scripts, self.states, self.fates, self.steps, self.running = [], {}, {}, {}, None
        self.on_poll = lambda: None
        self.cluster = None  # another than the login node's own, which then has the jobs

    def sbatch(self, command):
        self.scripts.append(script := Path(command[1]).read_text())
        number, last = len(self.scripts), script.partition("--array=0-")[2].partition("%")[0]
        jobs = [f"{number}_{task}" for task in range(int(last) + 1)] if last else [str(number)]
        self.states |= dict.fromkeys(jobs, "PENDING")
        self.cluster = script.partition("#SBATCH --clusters=")[2].partition("\n")[0] or None
        return f"Submitted batch job {number}" + f" on cluster {self.cluster}" * bool(self.cluster)

    def run(self, command, env=(), **_):
        is_elsewhere = self.cluster and f"--clusters={self.cluster}" not in command
        if command[0] != "scontrol" and (is_elsewhere or "SQUEUE_PARTITION" in env):
            return subprocess.CompletedProcess(command, 0, "", "")
        if command[0] == "squeue":
            self.on_poll()
            listed = f"CLUSTER: {self.cluster}\n" * bool(self.cluster)
            listed += "".join(f"{job} {state}\n" for job, state in self.states.items())
            for job in [job for job, state in self.states.items() if state == "PENDING"]:
                self.take_turn(job)
            return subprocess.CompletedProcess(command, 0, listed, "")
        if command[0] == "scancel":
            assert f"#SBATCH --job-{command[2].lstrip('-')}\n" in self.scripts[0]
            self.states = dict.fromkeys(self.states, "CANCELLED")
        else:
            assert command[:2] == ["scontrol", "requeue"]
            self.states[command[2]] = "PENDING"
        return 0

    def take_turn(self, job):
        self.running, self.states[job] = job, "COMPLETED"
        handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGUSR2, signal.SIGCONT)}
        with self.monkeypatch.context() as patch:
            patch.setattr(os, "environ", os.environ | {"SLURM_JOB_ID": job, "SUBMITIT_EXECUTOR": "slurm"})
            try:
                submission.process_job(self.folder)
            except Killed as killed:
                self.states[job] = killed.args[0]
            except SystemExit:  # after `scontrol requeue`
                pass
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def before_step(self, done):
        self.steps.setdefault(self.running, []).append(done)
        fate = self.fates.pop(self.running, None) if done == 4 else None
        if isinstance(fate, str):
            raise Killed(fate)
        for number in fate or ():
            signal.raise_signal(number)

    def sleep(self, seconds):
        if seconds == cluster_job.KILL_SECONDS:  # Slurm kills a preempted job, and requeues it
            raise Killed("PENDING")


@pytest.fixture
def slurm(monkeypatch, tmp_path):
    slurm, step = Slurm(monkeypatch, tmp_path / "slurm"), _RunState.step
    monkeypatch.setattr("submitit.SlurmExecutor.affinity", lambda *_: 2)
    monkeypatch.setattr(utils, "CommandFunction", lambda command, **_: lambda: slurm.sbatch(command))
    monkeypatch.setattr(cluster, "subprocess", slurm)
    monkeypatch.setattr(subprocess, "check_call", slurm.run)
    monkeypatch.setattr(cluster, "POLL_SECONDS", 0)
    monkeypatch.setattr(cluster_job.time, "sleep", slurm.sleep)
    monkeypatch.setattr(_RunState, "step", lambda state: slurm.before_step(state.done) or step(state))
    return slurm


def test_jobs_that_are_stopped_end_with_the_weights_of_plain_runs(slurm, cli, tmp_path):
    term, usr2 = signal.SIGTERM, signal.SIGUSR2
    slurm.fates = {"1_0": "NODE_FAIL", "1_1": [term], "1_2": [usr2], "1_3": [term, usr2], "1_4": "CANCELLED"}
    options = ["--seeds", *range(5), "--out", tmp_path, "--jobs", 3, "--slurm", "time=30", "mem=2G", "exclusive"]
    result = cli(*SWEEP, *options).json
    for line in ("array=0-4%3", "time=30", "mem=2G", "exclusive", "cpus-per-task=1", "requeue"):
        assert f"#SBATCH --{line}\n" in slurm.scripts[0]
    assert slurm.steps["1_0"] + slurm.steps["2"] == [0, 1, 2, 3, 4, 3, 4, 5]  # a killed run loses only its epoch
    assert [slurm.steps[job] for job in ("1_1", "1_2", "1_3")] == [[0, 1, 2, 3, 4, 5]] * 3  # a warned one, nothing
    [why] = result["failed"].values()
    assert (len(result["trained"]), "CANCELLED" in why) == (4, True)

    again = cli(*SWEEP, *options).json
    assert (len(again["skipped"]), len(again["trained"]), slurm.steps["3"]) == (4, 1, [3, 4, 5])
    for seed, run in enumerate(sorted(tmp_path.glob("*seed=*"))):
        sizes = [word for name, value in SIZES.items() for word in (f"--{name}", value)]
        cli("train-multiview", "--data", "digits", *sizes, "--seed", seed, "--out", tmp_path / "plain", "--overwrite")
        expected = load_checkpoint(tmp_path / "plain").weights
        torch.testing.assert_close(load_checkpoint(run).weights, expected, rtol=0, atol=0)


def stop_when_submitted(slurm, error):
    def on_poll():
        if slurm.states:
            slurm.on_poll = lambda: None
            raise error

    slurm.on_poll = on_poll


@pytest.mark.parametrize("options", [[], ["clusters=other"]])
def test_a_sweep_that_died_takes_up_its_jobs_again(slurm, cli, tmp_path, monkeypatch, options):
    monkeypatch.setenv("SQUEUE_PARTITION", "short")
    stop_when_submitted(slurm, Killed)
    with pytest.raises(Killed):
        cli(*SWEEP, "--out", tmp_path, "--slurm", *options)
    assert len(cli(*SWEEP, "--out", tmp_path, "--slurm", *options).json["trained"]) == 1
    assert len(slurm.scripts) == 1


@pytest.mark.parametrize("options", [[], ["clusters=other"]])
def test_ctrl_c_cancels_the_jobs(slurm, cli, tmp_path, options):
    stop_when_submitted(slurm, KeyboardInterrupt)
    assert cli(*SWEEP, "--seeds", 0, 1, "--out", tmp_path, "--slurm", *options).code == 130
    assert slurm.states == {"1_0": "CANCELLED", "1_1": "CANCELLED"}
    slurm.states["1_0"] = "COMPLETING"  # it is slow to end, and the next sweep does not wait for it
    assert len(cli(*SWEEP, "--out", tmp_path, "--slurm", *options).json["trained"]) == 1


def test_a_large_sweep_takes_several_arrays_and_gives_up_on_jobs_that_keep_dying(slurm, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "MAX_ARRAY", 2)
    slurm.take_turn = lambda job: slurm.states.update({job: "FAILED"})
    cli(*SWEEP, "--seeds", 0, 1, 2, "--out", tmp_path, "--slurm").refuses("every run failed", "FAILED", "_log.out")
    assert list(slurm.states) == ["1_0", "1_1", "2_0", "2_1", "3_0", "3_1", "4", "5", "6"]


def test_a_job_waits_for_the_lock_of_a_dead_node(monkeypatch, tmp_path):
    path = tmp_path / "ckpt.pt"
    held = claimed(path)
    held.__enter__()
    with monkeypatch.context() as patch:
        patch.setattr(cluster_job, "LOCK_SECONDS", 0)
        assert f"delete {tmp_path / '.ckpt.pt.lock'}" in cluster_job._await_lock(path)
    monkeypatch.setattr(cluster_job.time, "sleep", lambda _: held.__exit__(None, None, None))
    assert cluster_job._await_lock(path) is None


def test_mistakes_are_refused_before_any_job(slurm, cli, tmp_path, monkeypatch):
    command = [*SWEEP, "--out", tmp_path, "--slurm"]
    cli(*command, "time=4:00:00").refuses("in minutes")
    cli("sweep", "--data", "digits.", "--out", tmp_path, "--slurm").refuses("digits.")
    cli(*command, "array=0-3").refuses("array")
    cli(*SWEEP, "--out", tmp_path / "5%j", "--slurm").refuses("%")
    monkeypatch.setattr("submitit.SlurmExecutor.affinity", lambda *_: -1)
    cli(*command).refuses("login node")
    monkeypatch.setitem(sys.modules, "submitit", None)
    cli(*command).refuses("pip install submitit")
    assert not slurm.scripts
