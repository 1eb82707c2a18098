"""What earlier releases stored or built keeps working.

test/released has a folder for each version of the artifact format, which never changes. Its `model.mlac` was compiled
from its `config.json` with `--random-weights 1 --target cpu --arch generic --precision exact`, by a compiler of that
version. `logits.npy` is what that version's runtime made of TOKENS.
"""

import json
import os
import platform
import shutil

import numpy as np
import pytest
from harness import c_api, texts
from harness.devices import CPU, Artifact
from harness.models import V2_LITE
from harness.tools import ROOT, succeed

RELEASED = ROOT / "test/released"
VERSIONS = sorted(int(path.name) for path in RELEASED.glob("[0-9]*"))
TOKENS = [index * index % 13 for index in range(70)]


def manifest_of(artifact):
    return json.loads((artifact / "manifest.json").read_text())


def test_each_version_has_a_stored_artifact(compiled):
    newest = manifest_of(compiled(CPU, V2_LITE).path)["format_version"]
    stored = [manifest_of(RELEASED / f"{version}/model.mlac")["format_version"] for version in VERSIONS]
    assert stored == VERSIONS == list(range(1, newest + 1))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86_64")
@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_artifact_gives_the_same_bits(version, tmp_path):
    artifact = Artifact(shutil.copytree(RELEASED / f"{version}/model.mlac", tmp_path / "model.mlac"))
    expected = np.load(RELEASED / f"{version}/logits.npy")
    for flags in ((), ("--prefill", 60, "--batch", 3)):
        np.testing.assert_array_equal(artifact.logits(TOKENS, *flags), expected)


def test_the_first_releases_c_example_runs_on_this_library(tmp_path):
    artifact = texts.compile_with_text(texts.reciter([[*b" Yes!", texts.EOS]]), tmp_path)
    first, library = RELEASED / "1", c_api.LIBRARY
    compiler = os.environ.get("CC", shutil.which("cc") or "clang-22")
    succeed(
        compiler,
        "-std=c99",
        f"-I{first}",
        first / "ask.c",
        library,
        f"-Wl,-rpath,{library.parent}",
        "-o",
        tmp_path / "ask",
    )
    assert succeed(tmp_path / "ask", artifact.path, "Does it work?").stdout == "Yes!\n"
