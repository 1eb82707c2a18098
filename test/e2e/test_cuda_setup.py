"""Finding NVRTC, and refusing a GPU or a driver that cannot serve. The emulator plays the GPU."""

import json
import os
import re
from pathlib import Path

import pytest
from harness.devices import EMULATED, EMULATED_DRIVER, require_nvrtc
from harness.models import V2_LITE
from harness.tiny_module import write_module
from harness.tools import BUILD, COMPILE, RUN, refuse, succeed

LAYOUTS = {
    "toolkit": ("CUDA_HOME", "lib64"),
    "conda": ("CONDA_PREFIX", "lib"),
    "wheel_for_cuda_12": ("VIRTUAL_ENV", "lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib"),
    "wheel_for_cuda_13": ("VIRTUAL_ENV", "lib/python3.11/site-packages/nvidia/cu13/lib"),
    "wheel_on_the_python_path": ("PYTHONPATH", "nvidia/cu13/lib"),
}
NOTHING_ACTIVATED = dict.fromkeys(("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "VIRTUAL_ENV", "PYTHONPATH"), "")


def loaded_nvrtc(folder, *flags, env=None):
    """Compiles, and returns the path by which the dynamic loader opened NVRTC."""
    command = (COMPILE, write_module(folder), "--arch", "sm_80", "-o", folder / "artifact", *flags)
    trace = succeed(*command, env={"LD_DEBUG": "libs", **(env or {})}).stderr
    return Path(re.findall(r"calling init: (.*/libnvrtc\.so\S*)", trace)[-1])


@pytest.fixture(scope="module")
def installed(nvrtc, tmp_path_factory):
    return loaded_nvrtc(tmp_path_factory.mktemp("installed"))


def link_into(folder, library):
    folder.mkdir(parents=True)
    for each in library.parent.glob("libnvrtc*.so.*"):
        (folder / each.name).symlink_to(each.resolve())
    return folder / library.name


@pytest.mark.parametrize("layout", LAYOUTS)
def test_nvrtc_is_found_in_an_activated_environment(installed, tmp_path, layout):
    variable, below = LAYOUTS[layout]
    link = link_into(tmp_path / "prefix" / below, installed)
    env = {**NOTHING_ACTIVATED, variable: tmp_path / "prefix", "MLAC_CACHE_DIR": tmp_path / "cache"}
    assert loaded_nvrtc(tmp_path, env=env) == link


@pytest.mark.parametrize("named", ["library", "folder", "prefix"])
def test_the_flag_wins_over_the_environment(installed, tmp_path, named):
    link = link_into(tmp_path / "prefix/lib", installed)
    location = {"library": link, "folder": link.parent, "prefix": link.parent.parent}[named]
    assert loaded_nvrtc(tmp_path, "--nvrtc", location, env={"CUDA_HOME": installed.parent}) == link


def test_a_broken_installation_is_passed_over(installed, tmp_path):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / installed.name).write_text("not a library")
    link = link_into(tmp_path / "prefix/lib", installed)
    env = {**NOTHING_ACTIVATED, "CUDA_HOME": tmp_path / "broken", "CONDA_PREFIX": tmp_path / "prefix"}
    assert loaded_nvrtc(tmp_path, env=env) == link


@pytest.mark.parametrize("location", ["missing.so", ".", "tiny.mlir"])
def test_without_nvrtc_the_refusal_says_how_to_get_it(tmp_path, location):
    command = (COMPILE, write_module(tmp_path), "--nvrtc", tmp_path / location, "-o", tmp_path / "artifact")
    message = refuse(*command, "--target", "cuda")
    assert all(part in message for part in ("needs NVRTC", "pip install", "--target cpu"))
    assert os.listdir(tmp_path) == ["tiny.mlir"]
    succeed(*command, "--target", "cpu")


def test_nvrtc_newer_than_the_driver_is_refused_before_any_work(installed, checkpoint, tmp_path):
    if not installed.name.endswith(".13"):
        pytest.skip("needs NVRTC 13")
    env = {**EMULATED_DRIVER, "EMULATED_DRIVER": 12040}
    flags = ("--nvrtc", installed, "--dump-ir", tmp_path / "dumps", "-o", tmp_path / "artifact")
    message = refuse(COMPILE, checkpoint, *flags, env=env)
    assert all(part in message for part in ("newer than the driver", "12.4", "nvidia-cuda-nvrtc-cu12"))
    assert os.listdir(tmp_path) == ["checkpoint"]


@pytest.mark.parametrize(
    ("gpu", "cause"), [({"EMULATED_CAPABILITY": 75}, "sm_75"), ({"EMULATED_DRIVER": 11080}, "CUDA 11.8")]
)
def test_an_old_gpu_or_driver_is_refused_by_the_compiler(checkpoint, tmp_path, gpu, cause):
    assert cause in refuse(COMPILE, checkpoint, "--target", "cuda", "-o", tmp_path / "out", env=EMULATED_DRIVER | gpu)
    assert os.listdir(tmp_path) == ["checkpoint"]


@pytest.mark.parametrize(("capability", "arch"), [(80, "sm_80"), (89, "sm_89"), (90, "sm_90"), (120, "sm_120")])
def test_the_default_is_the_gpus_own_architecture(checkpoint, tmp_path, capability, arch):
    env = {**EMULATED_DRIVER, "EMULATED_CAPABILITY": capability}
    succeed(COMPILE, checkpoint, "--report", tmp_path / "report.json", env=env)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["target"], report["arch"]) == ("cuda", arch)


def test_without_a_gpu_the_default_is_the_cpu(checkpoint, tmp_path):
    succeed(COMPILE, checkpoint, "--report", tmp_path / "report.json", env={"CUDA_VISIBLE_DEVICES": ""})
    assert json.loads((tmp_path / "report.json").read_text())["target"] == "cpu"


@pytest.mark.parametrize(
    ("gpu", "flags", "cause"),
    [
        ({"EMULATED_CAPABILITY": 75}, (), "sm_75"),
        ({"EMULATED_DRIVER": 11080}, (), "CUDA 11.8"),
        ({"EMULATED_MEMORY": 2**18}, (), "the model is too large"),
        ({"EMULATED_MEMORY": 2**27}, ("--context", 163840), "the context is too large"),
        ({}, ("--device", 1), "no GPU 1"),
    ],
)
def test_the_runner_refuses_a_gpu_that_cannot_serve(compiled, gpu, flags, cause):
    artifact = compiled(EMULATED, V2_LITE).with_env(**gpu)
    tokens = artifact.token_file([1, 2])
    assert cause in refuse(RUN, artifact.path, "--tokens", tokens, "--generate", 1, *flags, env=artifact.env)


@pytest.mark.parametrize(
    "gpu", [{"EMULATED_MEMORY": 2**27}, {"EMULATED_CAPABILITY": 120}], ids=["too_small_for_the_full_context", "later"]
)
def test_a_short_job_runs_on_another_gpu(compiled, gpu):
    V2_LITE.check(compiled(EMULATED, V2_LITE).with_env(**gpu).logits(V2_LITE.prompt[:4]), EMULATED.roundoff)


def test_cached_files_do_not_count_as_used_where_the_gpu_shares_the_hosts_memory(compiled):
    artifact = compiled(EMULATED, V2_LITE).with_env(EMULATED_FREE=2**18)
    command = (RUN, artifact.path, "--tokens", artifact.token_file([1, 2]), "--generate", 1)
    assert "the model is too large" in refuse(*command, env=artifact.env)
    succeed(*command, env=artifact.with_env(EMULATED_INTEGRATED=1).env)


def test_an_artifact_for_a_later_gpu_is_refused(tmp_path):
    require_nvrtc("sm_90")
    succeed(COMPILE, write_module(tmp_path), "--arch", "sm_90", "--random-weights", 1, "-o", tmp_path / "artifact")
    message = refuse(RUN, tmp_path / "artifact", "--bench", "--prompt-length", 1, "--generate", 1, env=EMULATED_DRIVER)
    assert all(part in message for part in ("built for sm_90", "--arch sm_80"))


def test_a_cuda_artifact_is_refused_without_a_gpu(compiled):
    message = refuse(RUN, compiled(EMULATED, V2_LITE).path, "--bench", env={"CUDA_VISIBLE_DEVICES": ""})
    assert all(part in message for part in ("built for a CUDA GPU", "--target cpu"))


def test_the_tools_link_no_library_that_is_loaded_on_demand():
    for tool in (COMPILE, RUN):
        assert not re.search(r"lib(cuda|nvrtc|nccl|mpi)", succeed("ldd", tool).stdout)


def test_the_headers_are_of_the_oldest_driver_that_is_accepted():
    """A later cuda.h may rename a function to one that this driver lacks, and the emulator would follow suit."""
    assert "#define CUDA_VERSION 12000\n" in (BUILD / "nvidia/include/cuda.h").read_text()
