"""An artifact appears whole or not at all, and -o replaces nothing but an artifact."""

import json
import os
import resource
import signal
import subprocess
import time

import pytest
from harness.devices import CPU
from harness.models import V2_RAGGED
from harness.tools import COMPILE, V2_LITE_CONFIG, contents_of, environment, refuse


def test_an_artifact_is_replaced_and_files_beside_it_are_kept(artifact, tmp_path):
    (artifact.path / "notes.txt").write_text("mine")
    replaced = CPU.compile(V2_RAGGED.write(tmp_path / "checkpoint"), artifact.path)
    assert sorted(os.listdir(tmp_path)) == ["artifact", "checkpoint"]
    assert (artifact.path / "notes.txt").read_text() == "mine"
    V2_RAGGED.check(replaced.logits(V2_RAGGED.prompt), CPU.roundoff)


@pytest.mark.parametrize("output", ["empty", "new/parents/artifact", "empty/"])
def test_places_that_may_be_written(checkpoint, tmp_path, output):
    (tmp_path / "empty").mkdir()
    CPU.compile(checkpoint, f"{tmp_path}/{output}")
    assert (tmp_path / output / "manifest.json").is_file()


@pytest.mark.parametrize("output", ["checkpoint", "checkpoint/config.json", "web app", "link", "."])
def test_anything_else_is_never_replaced(checkpoint, tmp_path, output):
    (tmp_path / "web app").mkdir()
    (tmp_path / "web app/manifest.json").write_text('{"name": "not an artifact of mlac"}')
    (tmp_path / "link").symlink_to(checkpoint)
    before = contents_of(tmp_path)
    assert "is not an artifact" in refuse(COMPILE, checkpoint, *CPU.flags, "-o", tmp_path / output)
    assert contents_of(tmp_path) == before


def test_a_refused_compile_keeps_the_earlier_artifact(artifact, checkpoint, tmp_path):
    os.truncate(checkpoint / "model.safetensors", 50_000)
    before = contents_of(tmp_path)
    refuse(COMPILE, checkpoint, *CPU.flags, "-o", artifact.path)
    assert contents_of(tmp_path) == before


def test_a_compile_that_cannot_write_keeps_the_earlier_artifact(artifact, checkpoint, tmp_path):
    before = contents_of(tmp_path)
    limit = len(before["artifact/weights-0.bin"]) // 2
    result = subprocess.run(
        [COMPILE, checkpoint, *CPU.flags, "-o", artifact.path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 1
    assert "File too large" in result.stderr
    assert contents_of(tmp_path) == before


def signal_while_packing(artifact, config, number):
    """Compiles over `artifact`, and sends the signal once the new weight file exists. Returns the exit status."""
    command = [COMPILE, config, *CPU.flags, "--random-weights", "1", "-o", artifact.path]
    with subprocess.Popen(command, env=environment(), stderr=subprocess.DEVNULL) as compiler:
        while compiler.poll() is None and len(list(artifact.path.parent.glob("*/weights-0.bin"))) < 2:
            time.sleep(0.001)
        compiler.send_signal(number)
    return compiler.returncode


@pytest.fixture
def large_config(tmp_path_factory):
    """Its weights take long enough to pack for a signal to arrive meanwhile."""
    path = tmp_path_factory.mktemp("large") / "config.json"
    path.write_text(json.dumps({**json.loads(V2_LITE_CONFIG.read_text()), "num_hidden_layers": 1}))
    return path


def test_a_terminated_compile_leaves_nothing_behind(artifact, large_config, tmp_path):
    before = contents_of(tmp_path)
    assert signal_while_packing(artifact, large_config, signal.SIGTERM) == 1
    assert os.listdir(tmp_path) == ["artifact"]
    assert contents_of(tmp_path) == before


def test_a_killed_compile_keeps_the_earlier_artifact_and_the_next_tidies_up(artifact, large_config, checkpoint):
    before = contents_of(artifact.path)
    assert signal_while_packing(artifact, large_config, signal.SIGKILL) == -signal.SIGKILL
    assert contents_of(artifact.path) == before
    CPU.compile(checkpoint, artifact.path)
    assert sorted(os.listdir(artifact.path.parent)) == ["artifact", "checkpoint"]
