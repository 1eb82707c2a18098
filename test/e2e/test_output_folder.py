"""An artifact appears whole or not at all, and -o replaces nothing but an artifact."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time

import pytest
from harness.devices import CPU
from harness.models import V2_RAGGED
from harness.texts import BABBLER, write_text_files
from harness.tools import COMPILE, V2_LITE_CONFIG, contents_of, environment, refuse

MINE = ["notes.txt", "kernels/mine.cubin", "kernels/deep/a.cu", "tokenizer/notes", "weights-7.bin", "plan-1.json"]


def add_files(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")


def test_an_artifact_is_replaced_and_all_that_it_does_not_list_is_kept(artifact, tmp_path):
    add_files(artifact.path, MINE)
    replaced = CPU.compile(V2_RAGGED.write(tmp_path / "checkpoint"), artifact.path)
    assert sorted(os.listdir(tmp_path)) == ["artifact", "checkpoint"]
    assert sorted(name for name, data in contents_of(artifact.path).items() if data == b"mine") == sorted(MINE)
    V2_RAGGED.check(replaced.logits(V2_RAGGED.prompt), CPU.roundoff)


def test_what_the_earlier_artifact_lists_goes(checkpoint, tmp_path):
    output = CPU.compile(write_text_files(BABBLER.write(tmp_path / "earlier")), tmp_path / "artifact").path
    CPU.compile(checkpoint, output)
    assert sorted(os.listdir(output)) == ["kernels", "manifest.json", "plan-0.json", "weights-0.bin"]


def test_nothing_is_deleted_through_a_link(artifact, checkpoint, tmp_path):
    shared = (artifact.path / "kernels").rename(tmp_path / "shared")
    (artifact.path / "kernels").symlink_to(shared)
    CPU.compile(checkpoint, artifact.path)
    assert os.listdir(shared) == ["cpu.bin"]
    assert sorted(os.listdir(tmp_path)) == ["artifact", "checkpoint", "shared"]


def test_a_file_of_the_users_that_has_a_name_of_the_new_artifact(artifact, checkpoint, tmp_path):
    add_files(artifact.path, ["weights-1.bin"])
    before = contents_of(tmp_path)
    assert "weights-1.bin is no part" in refuse(COMPILE, checkpoint, *CPU.flags, "--tp", 2, "-o", artifact.path)
    assert contents_of(tmp_path) == before


def test_weights_are_not_replaced_with_none(artifact, checkpoint, tmp_path):
    before = contents_of(tmp_path)
    assert "has weights" in refuse(COMPILE, checkpoint / "config.json", *CPU.flags, "-o", artifact.path)
    assert contents_of(tmp_path) == before
    for model in (checkpoint / "config.json", checkpoint / "config.json", checkpoint):
        CPU.compile(model, tmp_path / "other")


def test_the_modes_are_kept(artifact, checkpoint):
    modes = {".": 0o2750, "kernels": 0o500, "kernels/cpu.bin": 0o440, "weights-0.bin": 0o600, "manifest.json": 0o664}
    for name, mode in modes.items():
        (artifact.path / name).chmod(mode)
    CPU.compile(checkpoint, artifact.path, "--tp", "2")
    modes["weights-1.bin"] = 0o600
    assert {name: (artifact.path / name).stat().st_mode & 0o7777 for name in modes} == modes


@pytest.mark.parametrize("manifest", ["", '{"tools": ["mlac-artifact"]}', '{"format": "mlac-artifact"}', None])
def test_only_a_real_manifest_makes_an_artifact(artifact, checkpoint, tmp_path, manifest):
    (artifact.path / "manifest.json").unlink()
    if manifest is not None:
        (artifact.path / "manifest.json").write_text(manifest)
    before = contents_of(tmp_path)
    assert "is not an artifact" in refuse(COMPILE, checkpoint, *CPU.flags, "-o", artifact.path)
    assert contents_of(tmp_path) == before


@pytest.mark.parametrize("version", [0, 3])
def test_an_artifact_of_an_unknown_version_is_named_and_kept(artifact, checkpoint, tmp_path, version):
    (artifact.path / "manifest.json").write_text(json.dumps({"format": "mlac-artifact", "format_version": version}))
    before = contents_of(tmp_path)
    message = refuse(COMPILE, checkpoint, *CPU.flags, "-o", artifact.path)
    assert f"is an artifact of format version {version}," in message
    assert contents_of(tmp_path) == before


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


@pytest.mark.parametrize("arrival", ["files", "weights"])
def test_the_destination_is_checked_again_at_the_swap(artifact, checkpoint, tmp_path, arrival):
    output = tmp_path / "output"
    command = [COMPILE, checkpoint / "config.json", *CPU.flags, "-o", output]
    with subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE, text=True) as compiler:
        while compiler.poll() is None and not any(tmp_path.glob(".mlac-draft-*")):
            time.sleep(0.001)
        compiler.send_signal(signal.SIGSTOP)
        if arrival == "weights":
            artifact.path.rename(output)
        add_files(output, MINE)
        before = contents_of(output)
        compiler.send_signal(signal.SIGCONT)
        assert ("has weights" if arrival == "weights" else "is not an artifact") in compiler.stderr.read()
    assert contents_of(output) == before
    assert not any(tmp_path.glob(".mlac-draft-*"))


def test_tidying_up_after_a_crash_at_the_swap_spares_the_users_files(artifact, checkpoint, tmp_path):
    left = shutil.copytree(artifact.path, tmp_path / ".mlac-draft-1-0")
    add_files(left, MINE)
    for _ in range(2):
        CPU.compile(checkpoint, artifact.path)
        assert contents_of(left) == dict.fromkeys(MINE, b"mine")
