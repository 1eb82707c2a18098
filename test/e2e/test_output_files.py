"""No output replaces an input, or a file of a model or an artifact, and a job that fails leaves its outputs alone."""

import json
import os
import shutil
import subprocess
from dataclasses import replace

import pytest
from harness.devices import CPU
from harness.models import V2_LITE
from harness.tools import COMPILE, OPT, RUN, contents_of, refuse, succeed

BENCH = ("--prompt-length", 2, "--generate", 1, "--repeats", 1)


@pytest.fixture
def here(artifact, checkpoint, tmp_path, monkeypatch):
    (tmp_path / "ids").write_text("1,2,3")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def refuse_whole(folder, *command):
    before = contents_of(folder)
    message = refuse(*command)
    assert contents_of(folder) == before
    return message


def names_of(file):
    """The file by its path, by a roundabout one, and through each kind of link."""
    os.symlink(file, "soft")
    os.symlink("soft", "softer")
    os.symlink(".", "folder")
    os.link(file, "hard")
    return [file, f"checkpoint/../{file}", "softer", f"folder/{file}", "hard"]


@pytest.mark.parametrize("file", ["checkpoint/model.safetensors", "checkpoint/config.json", "artifact/weights-0.bin"])
def test_the_report(here, file):
    for name in names_of(file):
        command = (COMPILE, "checkpoint", *CPU.flags, "-o", "artifact", "--report", name)
        assert f"--report {name} would replace" in refuse_whole(here, *command)


@pytest.mark.parametrize(
    "file", ["ids", "artifact/weights-0.bin", "artifact/manifest.json", "artifact/kernels/cpu.bin"]
)
def test_the_logits(here, file):
    for name in names_of(file):
        assert "would replace" in refuse_whole(here, RUN, "artifact", "--tokens", "ids", "--logits", name)


@pytest.mark.parametrize("file", ["artifact/plan-0.json", "other/weights-0.bin", "checkpoint/model.safetensors"])
def test_the_trace_spares_also_what_the_job_does_not_read(here, file):
    shutil.copytree("artifact", "other")
    assert "would replace" in refuse_whole(here, RUN, "artifact", *BENCH, "--trace", file)


def test_a_lone_config_and_the_weights_that_go_with_it(here):
    shutil.copy("checkpoint/config.json", "lone")
    for name in ("lone", "checkpoint/model.safetensors", "checkpoint/generation_config.json"):
        command = (COMPILE, "lone", "--weights", "checkpoint", *CPU.flags, "--report", name)
        assert "would replace" in refuse_whole(here, *command)


def test_a_shard_of_any_name(here):
    folder = replace(V2_LITE, shards=2).write(here / "sharded")
    index, shard = folder / "model.safetensors.index.json", "model-00002-of-00002.safetensors"
    (folder / "parts").mkdir()
    (folder / shard).rename(folder / "parts/second")
    index.write_text(index.read_text().replace(shard, "parts/second"))
    assert "would replace" in refuse_whole(here, COMPILE, folder, *CPU.flags, "--report", folder / "parts/second")


def test_dumps_spare_the_dump_that_is_read_and_what_their_names_lead_to(here):
    succeed(COMPILE, "checkpoint", *CPU.flags, "--stop-after", "fuse", "--dump-ir", "dumps")
    last = max((here / "dumps").iterdir())
    last.write_text("// my edit\n" + last.read_text())
    assert "would replace the input" in refuse_whole(here, COMPILE, last, "--report", "out", "--dump-ir", "dumps")

    assert "would replace the input" in refuse_whole(here, OPT, last, "-o", last)

    os.symlink("../checkpoint/config.json", "dumps/kernels.ll")
    before = contents_of(here / "checkpoint")
    assert "would replace" in refuse(COMPILE, "checkpoint", *CPU.flags, "-o", "new", "--dump-ir", "dumps")
    assert contents_of(here / "checkpoint") == before


@pytest.mark.parametrize(
    "flags",
    [
        "-o new --report new",
        "-o new --report new/manifest.json",
        "-o new/ --report new/weights-0.bin",
        "--dump-ir dumps --report dumps/00-frontend.mlir",
        "--tuning ids --report ids",
    ],
)
def test_two_flags_for_one_file(here, flags):
    assert "would replace" in refuse_whole(here, COMPILE, "checkpoint", *CPU.flags, *flags.split())


def test_an_artifact_that_holds_the_input_is_not_replaced(here):
    manifest = json.loads((here / "artifact/manifest.json").read_text())
    manifest["files"]["model.safetensors"] = {"bytes": 1, "checksum": ""}
    (here / "checkpoint/manifest.json").write_text(json.dumps(manifest))
    assert "would replace" in refuse_whole(here, COMPILE, "checkpoint", *CPU.flags, "-o", "checkpoint")


@pytest.mark.parametrize("folder", ["checkpoint", "artifact", "new"])
def test_outputs_may_lie_beside_those_files_and_be_written_again(here, folder):
    output = "new" if folder == "checkpoint" else folder
    for _ in range(2):
        succeed(COMPILE, "checkpoint", *CPU.flags, "-o", output, "--report", f"{folder}/r.json", "--dump-ir", folder)
        succeed(RUN, output, "--tokens", "ids", "--logits", f"{folder}/logits.npy")
    assert {"r.json", "00-frontend.mlir", "kernels.ll", "logits.npy"} < set(os.listdir(folder))


def test_a_job_that_fails_leaves_the_target_of_a_link(here):
    (here / "earlier").write_text("results")
    os.symlink("earlier", "link")
    assert "--context" in refuse_whole(here, RUN, "artifact", "--tokens", "ids", "--context", 1, "--logits", "link")
    assert "--context" in refuse_whole(here, RUN, "artifact", *BENCH, "--context", 1, "--trace", "link")
    assert "--tp" in refuse_whole(here, COMPILE, "checkpoint", *CPU.flags, "--tp", 3, "--report", "link")


def test_standard_output_is_written_in_place(here):
    command = [RUN, "artifact", "--tokens", "ids", "--logits", "/dev/stdout"]
    logits = subprocess.check_output(command)
    assert logits.startswith(b"\x93NUMPY")
    (here / "log").write_bytes(b"earlier")
    with (here / "log").open("ab") as log:
        subprocess.run(command, stdout=log, check=True)
    assert (here / "log").read_bytes() == b"earlier" + logits


@pytest.mark.parametrize("output", ["earlier.mlir", "link.mlir", "new.mlir"])
def test_mlac_opt_writes_its_output_only_on_success(tmp_path, output):
    (tmp_path / "earlier.mlir").write_text("mine")
    (tmp_path / "link.mlir").symlink_to("earlier.mlir")
    (tmp_path / "input.mlir").write_text("module {")
    refuse_whole(tmp_path, OPT, tmp_path / "input.mlir", "-o", tmp_path / output)
    assert "absent.mlir" in refuse_whole(tmp_path, OPT, tmp_path / "absent.mlir", "-o", tmp_path / output)

    (tmp_path / "input.mlir").write_text("module {}")
    succeed(OPT, tmp_path / "input.mlir", "-o", tmp_path / output)
    assert (tmp_path / output).read_text() == succeed(OPT, tmp_path / "input.mlir").stdout
    assert (tmp_path / "link.mlir").is_symlink()
