"""The runner and the server under mpirun: who reads and writes, and what happens when a rank is missing or dies."""

import json
import os
import shutil
import signal
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from harness.devices import CPU, read_logits
from harness.models import V2_LITE
from harness.ranks import Sharded, is_alive, mpirun, serve_sharded
from harness.server import ENDLESS, PATIENCE, SHORT, serve, wait_until
from harness.tools import RUN, attempt, refuse, succeed

GENERATE = ("--generate", 8, "--ignore-eos")
BENCH = ("--bench", "--prompt-length", 8, "--generate", 4, "--repeats", 1)


@pytest.fixture
def whole(compiled):
    return compiled(CPU, V2_LITE)


@pytest.fixture
def halves(compiled):
    return Sharded.of(compiled(CPU, V2_LITE, "--tp", "2"), 2)


def generating(artifact, tokens=(5, 6, 7)):
    return (RUN, artifact.path, "--tokens", artifact.token_file(tokens), *GENERATE)


def copy_of(artifact, folder):
    return replace(artifact, path=shutil.copytree(artifact.path, folder))


def test_rank_0_alone_prints(whole, halves):
    sampling = ("--temperature", 1, "--seed", 3, "--ignore-eos")
    assert halves.generate([5, 6, 7], 8, *sampling) == whole.generate([5, 6, 7], 8, *sampling)


def test_a_benchmark_with_and_without_the_other_ranks(halves):
    together = json.loads(halves.run(*BENCH, "--json").stdout)
    alone = json.loads(succeed(RUN, halves.path, *BENCH, "--one-rank", "--json").stdout)
    assert together["weight_bytes_per_token"] == alone["weight_bytes_per_token"] > 0


@pytest.mark.parametrize(("started", "words"), [(0, "1 was started"), (1, "1 was started"), (3, "3 were started")])
def test_the_wrong_number_of_ranks(halves, started, words):
    message = refuse(*(mpirun(started) if started else ()), *generating(halves))
    assert message.count(f"is sharded over 2 ranks, and {words}") == 1
    assert "mpirun -n 2" in message


def test_ranks_for_an_artifact_without_shards(whole):
    assert "is for 1 rank, and 2 were started" in refuse(*mpirun(2), *generating(whole))
    assert succeed(*mpirun(1), *generating(whole)).stdout == succeed(*generating(whole)).stdout


def test_input_that_rank_0_refuses_ends_all(halves):
    assert refuse(*mpirun(2), *generating(halves, [5, 9999])).count("error: ") == 1


def test_a_host_needs_only_its_own_shard(whole, halves, tmp_path):
    first, second = (copy_of(halves, tmp_path / name) for name in ("first", "second"))
    (first.path / "weights-1.bin").unlink()
    (second.path / "weights-0.bin").unlink()
    result = succeed(*mpirun(1), *generating(first), ":", "-n", 1, *generating(second))
    assert result.stdout == succeed(*generating(whole)).stdout
    assert "rank 1: the artifact" in refuse(*mpirun(2), *generating(first))


def test_a_damaged_shard_is_named(halves, tmp_path):
    damaged = copy_of(halves, tmp_path / "artifact")
    shutil.copy(damaged.path / "weights-0.bin", damaged.path / "weights-1.bin")
    assert "weights-1.bin does not match its checksum" in refuse(*mpirun(2), *generating(damaged))


def test_shards_of_two_compiles_are_refused(compiled, halves):
    other = compiled(CPU, V2_LITE, "--tp", "2", "--no-absorb")
    message = refuse(*mpirun(1), *generating(halves), ":", "-n", 1, *generating(other))
    assert "is not the artifact that rank 0 has" in message


def processor_seconds(process):
    user, system = Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def test_the_server_answers_rests_and_ends(whole, halves):
    prompts = {**SHORT, "prompt": [V2_LITE.prompt, [9, 8], V2_LITE.prompt[:66]]}
    with serve(whole) as server:
        wanted = [choice["token_ids"] for choice in server.answer("/v1/completions", prompts)["choices"]]
    with serve_sharded(halves) as job:
        for _ in range(2):  # the second time, from cached prefixes
            choices = job.server.answer("/v1/completions", prompts)["choices"]
            assert [choice["token_ids"] for choice in choices] == wanted
        before = processor_seconds(job.processes[1])
        time.sleep(1)
        assert processor_seconds(job.processes[1]) - before < 0.25, "an idle rank spins"
        os.kill(job.processes[0], signal.SIGTERM)
        assert job.server.process.wait(PATIENCE) == 0, job.log


@pytest.mark.parametrize("victim", [0, 1])
def test_a_rank_that_dies_ends_the_job(halves, victim):
    with serve_sharded(halves) as job, closing(job.server.start(ENDLESS)):
        job.server.await_metrics(sequences_running=1)
        os.kill(job.processes[victim], signal.SIGKILL)
        assert job.server.process.wait(30) != 0
        wait_until(lambda: not any(map(is_alive, job.processes)))


def test_a_rank_that_freezes_ends_the_job(halves):
    """mpirun sees nothing of this, just as of a host that is lost."""
    with serve_sharded(halves) as job:
        os.kill(job.processes[1], signal.SIGSTOP)
        with closing(job.server.start(SHORT)):
            assert job.server.process.wait(30) == 1
        assert "rank 1 has not answered rank 0" in job.log


@pytest.fixture
def two_hosts():
    """Two network namespaces, joined by a link and to nothing else."""
    hosts = [f"mlac-{os.getpid()}-{side}" for side in "ab"]
    if not shutil.which("ip") or attempt("ip", "netns", "add", hosts[0]).returncode != 0:
        pytest.skip("needs the right to make network namespaces")
    try:
        succeed("ip", "netns", "add", hosts[1])
        succeed("ip", "-n", hosts[0], "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", hosts[1])
        for number, host in enumerate(hosts, 1):
            succeed("ip", "-n", host, "address", "add", f"192.0.2.{number}/24", "dev", "wire")
            for link in ("lo", "wire"):
                succeed("ip", "-n", host, "link", "set", link, "up")
        yield hosts
    finally:
        for host in hosts:
            attempt("ip", "netns", "delete", host)


def test_two_network_namespaces(halves, two_hosts, tmp_path):
    # It stands in for ssh: mpirun gives it a host and then a command line.
    agent = tmp_path / "enter"
    agent.write_text('#!/bin/sh\nshift\nexec ip netns exec "$OTHER_HOST" sh -c "$*"\n')
    agent.chmod(0o755)
    options = ("--mca", "plm_rsh_agent", agent, "--mca", "btl", "self,tcp", "--host", "192.0.2.1,192.0.2.2")
    launcher = ("ip", "netns", "exec", two_hosts[0], *mpirun(2, *options))
    env = {"OTHER_HOST": two_hosts[1]}
    assert sorted(succeed(*launcher, "ip", "netns", "identify", env=env).stdout.split()) == two_hosts

    output = tmp_path / "logits.npy"
    flags = ("--tokens", halves.token_file(V2_LITE.prompt), "--prefill", 62, "--logits", output)
    succeed(*launcher, RUN, halves.path, *flags, env=env)
    V2_LITE.check(read_logits(output), CPU.roundoff)


def test_one_rank_speaks_about_the_command_line(halves):
    assert succeed(*mpirun(2), RUN, "--version").stdout.count("mlac-run") == 1
    message = refuse(*mpirun(2), RUN, halves.path, *BENCH, "--one-rank", status=2)
    assert message.count("--one-rank runs without mpirun") == 1
