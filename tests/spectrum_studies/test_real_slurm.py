"""A sweep on a real Slurm of one node, which this test starts and stops. Run it with `make slurm`."""

import json
import os
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from spectrum_core.checkpoint import load_checkpoint
from spectrum_studies import cluster

pytestmark = pytest.mark.slurm

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket,cred_expire=10
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=10
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=1
PartitionName=low Nodes=ALL Default=YES PriorityTier=1
PartitionName=high Nodes=ALL PriorityTier=2
"""
SWEEP = "sweep --data digits --device cpu --seeds 0 1 2 3 --grid beta 0 0.3 1 --grid encoder mlp --grid views L,R"
SIZES = "--grid epochs 8 --grid train-size 600 --grid latent-dim 4 --jobs 1 --json"


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def wait_for(found, seconds=300):
    deadline = time.monotonic() + seconds
    while not (value := found()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


@pytest.fixture
def slurm(tmp_path_factory, monkeypatch):
    devices = [device["ifname"] for device in json.loads(output_of("ip", "-json", "link", "show", "up")) if device]
    assert devices == ["lo"], "this starts servers, so run it with `make slurm`, which gives it a network of its own"
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, host=socket.gethostname().split(".")[0]))
    (folder / "munge.key").write_bytes(os.urandom(128))
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.setattr(cluster, "POLL_SECONDS", 1)
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    servers = []

    def start(*command):
        with (folder / f"{command[0]}.log").open("w") as log:
            servers.append(subprocess.Popen(command, stdout=log, stderr=log))

    try:
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_for((folder / "munge.socket").exists, 30)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_for(lambda: time.sleep(1) or "idle" in output_of("sinfo"), 40)
        try:
            yield
        finally:
            output_of("scancel", "--me")
            wait_for(lambda: time.sleep(1) or not output_of("squeue", "--noheader"), 60)
    finally:
        for server in reversed(servers):
            server.terminate()
            server.wait()


def halted_on_its_way(out, seen):
    """The next run that has saved an epoch: its job, and its process, which is halted."""
    run = wait_for(lambda: {path.parent for path in out.glob("*/ckpt.pt")} - seen).pop()
    logs = [log for log in (out / "slurm").glob("*_log.out") if f"trains {run}\n" in log.read_text()]
    job = max(logs, key=os.path.getmtime).name.removesuffix("_0_log.out")
    [process] = [int(line.split()[0]) for line in output_of("scontrol", "listpids").splitlines()[1:]]
    os.kill(process, signal.SIGSTOP)
    assert not load_checkpoint(run).finished
    seen.add(run)
    return job, process


def disturb(out):
    """Kill one job, preempt the next, and let the third run out of time. Returns their logs.

    Slurm lets a halted process go on before it sends a signal of its own.
    """
    seen = set()
    killed, process = halted_on_its_way(out, seen)
    os.kill(process, signal.SIGKILL)
    preempted, _ = halted_on_its_way(out, seen)
    subprocess.run(["sbatch", "--partition=high", "--output=/dev/null", "--wrap=true"], check=True)
    timed_out, _ = halted_on_its_way(out, seen)
    logs = [out / "slurm" / f"{job}_0_log.out" for job in (killed, preempted, timed_out)]
    subprocess.run(["scontrol", "update", f"job={timed_out}", "TimeLimit=2"], check=True)
    wait_for(lambda: "Requeued" in logs[-1].read_text())
    subprocess.run(["scontrol", "update", f"job={timed_out}", "TimeLimit=20"], check=True)
    return logs


def test_twelve_runs_have_the_weights_of_the_local_sweep(slurm, cli, tmp_path):
    arguments = [*SWEEP.split(), *SIZES.split()]
    with ThreadPoolExecutor(1) as other:
        disturbing = other.submit(disturb, tmp_path / "cluster")
        result = cli(*arguments, "--out", tmp_path / "cluster", "--slurm", "partition=low", "time=20")
    killed, preempted, timed_out = (log.read_text() for log in disturbing.result())
    print(result.err, killed, preempted, timed_out, sep="\n")
    assert len(result.json["trained"]) == 12
    assert "Submitted job 1, for 12 of the runs" in result.err
    assert result.err.count("for 1 of the runs") == 1
    assert "completed successfully" not in killed
    for log, cause in ((preempted, "SIGTERM"), (timed_out, "SIGUSR2")):
        assert f"Stopped by {cause}. saved" in log
        assert log.count("Starting with") == 2  # the same job, requeued

    local = cli(*arguments, "--out", tmp_path / "local").json["trained"]
    assert len(local) == 12
    for run in map(Path, local):
        ours = load_checkpoint(tmp_path / "cluster" / run.name)
        torch.testing.assert_close(ours.weights, load_checkpoint(run).weights, rtol=0, atol=0)
    assert len(cli(*arguments, "--out", tmp_path / "cluster", "--slurm").json["skipped"]) == 12
    cli(*arguments, "--out", tmp_path / "refused", "--slurm", "partition=none").refuses("Slurm refused", "partition")
