"""Artifacts that the runner must refuse: damaged, newer, incomplete, or built for another machine."""

import json
import shutil
from dataclasses import replace

import pytest
from harness.devices import CPU, Artifact
from harness.models import V2_LITE
from harness.tools import RUN, refuse


def refusal(artifact):
    return refuse(RUN, artifact.path, "--tokens", artifact.token_file([1, 2]), "--generate", 1, env=artifact.env)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGES = {
    "removed": lambda path: path.unlink(),
    "cut_short": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "extended": lambda path: path.write_bytes(path.read_bytes() + b"\n"),
    "one_bit_flipped": flip_a_bit,
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("files", ["plan-*", "weights-*", "kernels/*"])
def test_damaged_file(compiled, device, tmp_path, files, damage):
    shared = compiled(device, V2_LITE)
    artifact = replace(shared, path=shutil.copytree(shared.path, tmp_path / "artifact"))
    paths = list(artifact.path.glob(files))
    for path in paths:
        DAMAGES[damage](path)
    message = refusal(artifact)
    assert "is damaged" in message
    assert any(path.name in message for path in paths)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("format_version", "one", "damaged"),
        ("format", "other", "not an artifact"),
        ("target", "tpu", "tpu"),
        ("machine", "riscv64", "built for riscv64"),
        ("cpu_features", ["avx1024"], "avx1024"),
        ("files", {}, "damaged"),
        ("files", {"../checkpoint": {"bytes": 1, "checksum": ""}}, "outside the artifact"),
        ("ranks", [], "damaged"),
        ("ranks", 7, "damaged"),
    ],
)
def test_manifest_that_does_not_fit(artifact, key, value, cause):
    manifest = artifact.path / "manifest.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), key: value}))
    assert cause in refusal(artifact)


@pytest.mark.parametrize("version", [0, -1, 1.5, 3, 2**70])
def test_a_version_that_the_runtime_lacks_is_no_damage(artifact, version):
    (artifact.path / "manifest.json").write_text(json.dumps({"format": "mlac-artifact", "format_version": version}))
    message = refusal(artifact).replace(str(artifact.path), "")
    assert "has format version" in message
    assert "damaged" not in message


def test_manifest_cut_short(artifact):
    manifest = artifact.path / "manifest.json"
    manifest.write_bytes(manifest.read_bytes()[:90])
    assert "manifest.json is not valid JSON" in refusal(artifact)


def test_artifact_that_does_not_exist(tmp_path):
    assert "does not exist" in refusal(Artifact(tmp_path / "nothing"))


def test_a_folder_that_is_neither_an_artifact_nor_a_checkpoint(checkpoint):
    (checkpoint / "config.json").unlink()
    message = refusal(Artifact(checkpoint))
    assert "not an artifact" in message
    assert "mlac-compile" in message


def test_artifact_from_a_config_alone(checkpoint, tmp_path):
    message = refusal(CPU.compile(checkpoint / "config.json", tmp_path / "artifact"))
    assert all(part in message for part in ("weights are missing", "--weights", "--random-weights"))
