"""The example on two hosts: network namespaces whose only link is a veth pair between them."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import numpy as np
import pytest

from examples.make_sample import SAMPLE, write_sample
from tests.kernels.process import ROOT

ADDRESSES = "10.77.0.1", "10.77.0.2"  # they exist only inside the two namespaces
MPIEXEC = Path(sys.executable).with_name("mpiexec")

# Stands in for ssh. MPI goes by the host's name to tell which ranks may share memory.
REMOTE_SHELL = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host={prefix}-${{1##*.}}
shift
exec ip netns exec $host unshare --uts sh -c "echo $host > /proc/sys/kernel/hostname && exec $*"
"""


def ip(words):
    return subprocess.run(["ip", *words.split()], check=True, capture_output=True, text=True).stdout


def remove(host):
    for pid in ip(f"netns pids {host}").split():  # what a job that timed out has left
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
    ip(f"netns delete {host}")


@contextlib.contextmanager
def two_hosts():
    if not (shutil.which("ip") and shutil.which("unshare")):
        pytest.skip("test hosts need Linux's ip and unshare")
    prefix = f"nnkit-{uuid.uuid4().hex[:8]}"
    hosts = f"{prefix}-1", f"{prefix}-2"
    with contextlib.ExitStack() as stack:
        try:
            for host in hosts:
                ip(f"netns add {host}")
                stack.callback(remove, host)
            ip(f"-n {hosts[0]} link add wire type veth peer name wire netns {hosts[1]}")
            ip(f"netns exec {hosts[0]} unshare --uts true")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make network namespaces: {error.stderr.strip()}")
        for host, address in zip(hosts, ADDRESSES):
            ip(f"-n {host} address add {address}/30 dev wire")
            ip(f"-n {host} link set wire up")
            ip(f"-n {host} link set lo up")
        for _ in range(100):  # a link takes a moment to come up, and MPI ignores it until then
            if all("state UP" in ip(f"-n {host} link show wire") for host in hosts):
                break
            time.sleep(0.1)
        yield hosts


def bytes_sent(host):
    return json.loads(ip(f"-n {host} -json -stats link show wire"))[0]["stats64"]["tx"]["bytes"]


def launch_on(hosts, folder, *python_args):
    """Runs a rank on each host, with mpiexec on the first."""
    shell = folder / "remote-shell"
    shell.write_text(REMOTE_SHELL.format(prefix=hosts[0].removesuffix("-1")))
    shell.chmod(0o755)
    command = ["ip", "netns", "exec", hosts[0], MPIEXEC, "-launcher", "ssh"]
    command += ["-launcher-exec", shell, "-iface", "wire", "-hosts", ",".join(ADDRESSES)]
    command += ["-n", 2, sys.executable, *python_args]
    env = os.environ | {"PYTHONPATH": str(ROOT), "NNKIT_NUM_THREADS": "1"}
    # The libraries below MPICH would notice the common kernel, and share memory after all.
    env |= {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "wire", "FI_PROVIDER": "tcp"}
    command = list(map(str, command))
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=300)


def test_the_example_learns_and_its_gradients_cross_the_wire(tmp_path):
    pytest.importorskip("mpi4py")
    if not MPIEXEC.with_name("hydra_pmi_proxy").exists():
        pytest.skip("the launch is written for the mpich package's mpiexec")
    write_sample(SAMPLE, tmp_path, 64, 10)
    options = "--data", tmp_path, "--epochs", 3, "--out", tmp_path
    with two_hosts() as hosts:
        job = launch_on(hosts, tmp_path, "examples/train_distributed.py", *options)
        sent = [bytes_sent(host) for host in hosts]
    assert job.returncode == 0, job.stdout + job.stderr
    assert "Ranks: 2. Hosts: 2." in job.stdout

    last = json.loads((tmp_path / "log").read_text())[-1]
    assert last["test/main/accuracy"] > 0.6
    with np.load(tmp_path / "model.npz") as model:
        gradient = sum(model[name].nbytes for name in model if name.endswith("/W"))
    # Each of two ranks sends a gradient's worth per step. Shared memory would leave the wire idle.
    for count in sent:
        assert 1 <= count / (last["iteration"] * gradient) < 1.5
