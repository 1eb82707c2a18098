"""The registers and spills that the report gives for CUDA kernels."""

import json
import subprocess

import pytest
from harness.programs import SplitModule
from harness.tiny_module import write_module
from harness.tools import COMPILE, refuse, succeed

pytestmark = pytest.mark.usefixtures("nvrtc")

LLAMA_LAYER = {
    "model_type": "llama",
    "torch_dtype": "bfloat16",
    "vocab_size": 1024,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 1,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
}

# An NVRTC with a cache of its own, which like the real one gives a kernel from there without a log.
FORGETFUL_NVRTC = r"""
#include <cstring>
static thread_local bool isCached;
extern "C" {
int nvrtcVersion(int *major, int *minor) { return *major = 12, *minor = MINOR, 0; }
int nvrtcGetNumSupportedArchs(int *count) { return *count = 1, 0; }
int nvrtcGetSupportedArchs(int *list) { return *list = 80, 0; }
const char *nvrtcGetErrorString(int) { return ""; }
int nvrtcCreateProgram(void **program, const char *, const char *name, int, const char **, const char **) {
  return *program = strndup(name, strlen(name) - strlen(".cu")), 0;
}
int nvrtcCompileProgram(void *, int count, const char **options) {
  return isCached = strcmp(options[count - 1], "--no-cache") != 0, 0;
}
int nvrtcDestroyProgram(void **) { return 0; }
int nvrtcGetProgramLogSize(void *, size_t *size) { return *size = 100, 0; }
int nvrtcGetProgramLog(void *, char *to) {
  return strcpy(to, isCached ? "" : "instructions are serialized\n8 bytes spill stores\nUsed 77 registers"), 0;
}
int nvrtcGetPTXSize(void *, size_t *size) { return *size = 300, 0; }
int nvrtcGetPTX(char *name, char *to) { return strcat(strcpy(to, name), "_shared_bytes = 16;"), 0; }
int nvrtcGetCUBINSize(void *, size_t *size) { return *size = 1, 0; }
int nvrtcGetCUBIN(void *, char *) { return 0; }
}
"""


def kernels_of(module, folder, *flags, env=None):
    succeed(COMPILE, module, "-o", folder / "artifact", "--report", folder / "report.json", *flags, env=env)
    return json.loads((folder / "report.json").read_text())["cuda_kernels"]


def forgetful_nvrtc(folder, minor):
    command = ["clang++-22", "-xc++", "-", "-shared", "-fPIC", f"-DMINOR={minor}", "-o", folder / "libnvrtc.so.12"]
    subprocess.run(command, input=FORGETFUL_NVRTC, text=True, check=True)
    return ("--arch", "sm_80", "--nvrtc", folder / "libnvrtc.so.12")


@pytest.mark.parametrize("arch", ["sm_80", "sm_86", "sm_89"])
def test_an_unquantised_linear_with_a_residual_does_not_spill(tmp_path, arch):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_LAYER))
    module = SplitModule(tmp_path / "config.json", ("--arch", arch))
    (tmp_path / "prompt.mlir").write_text(module.with_only(module.programs[-1]))
    kernels = kernels_of(tmp_path / "prompt.mlir", tmp_path)
    assert any("14336x4096" in kernel["name"] for kernel in kernels)
    assert [kernel["name"] for kernel in kernels if kernel["spill_bytes"] or not kernel["registers"]] == []


def test_nvrtcs_own_cache_is_turned_off(tmp_path):
    env = {"MLAC_CACHE_DIR": tmp_path / "cache"}
    kernels = kernels_of(write_module(tmp_path), tmp_path, *forgetful_nvrtc(tmp_path, 9), env=env)
    assert {(kernel["registers"], kernel["spill_bytes"]) for kernel in kernels} == {(77, 8)}


def test_what_makes_a_kernel_slow_is_a_warning(tmp_path):
    command = (COMPILE, write_module(tmp_path), *forgetful_nvrtc(tmp_path, 9), "-o", tmp_path / "artifact")
    warnings = succeed(*command, env={"MLAC_CACHE_DIR": tmp_path / "cache"}).stderr
    assert "spills 8 bytes" in warnings
    assert "runs one wgmma at a time" in warnings


def test_a_log_without_figures_is_an_error_and_is_not_kept(tmp_path):
    command = (COMPILE, write_module(tmp_path), *forgetful_nvrtc(tmp_path, 8), "-o", tmp_path / "artifact")
    assert "does not give its registers" in refuse(*command, env={"MLAC_CACHE_DIR": tmp_path / "cache"})
    assert not list((tmp_path / "cache").rglob("kernels/*"))
