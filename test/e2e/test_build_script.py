"""Where scripts/build takes its toolchain from. The package managers and the build tools are stand-ins."""

import shutil

import pytest
from harness.tools import ROOT, attempt, expect_status

MLIR = "conda-forge/linux-64/mlir-22.1.0-build_0.conda"
REAL = ["awk", "bash", "cat", "dirname", "env", "grep", "ln", "mkdir", "nproc", "realpath", "rm", "sed", "tail"]
STAND_INS = {
    "apt-get": "",
    "apt-cache": 'echo "Candidate: $([[ $2 == *-22* ]] && echo "$LLVM_CANDIDATE" || echo 1)"',
    "dpkg-query": "exit 1",
    "sudo": '"$@"',
    "ninja": "",
    "cmake": """
        mkdir -p "$MLAC_BUILD" && : >"$MLAC_BUILD/build.ninja"
        printf '%s\\n' "$@" | sed -n 's/^-D\\([A-Z_]*\\)=/\\1:STRING=/p' >>"$MLAC_BUILD/CMakeCache.txt"
    """,
    "micromamba": f"""
        [[ $1 != search ]] || echo '    "url": "{MLIR}",'
        [[ $1 != create ]] || mkdir -p "$MLAC_BUILD/conda/bin"
    """,
}


@pytest.fixture
def build(tmp_path):
    """Returns the commands that one run of the script gave, and its message."""
    for name in REAL:
        (tmp_path / name).symlink_to(shutil.which(name))
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f'#!/usr/bin/env bash\necho {name} "$@" >>"$LOG"\n{body}\n')
        (tmp_path / name).chmod(0o755)

    def run(*flags, llvm="(none)", status=0):
        log = tmp_path / "log"
        log.write_text("")
        unset = dict.fromkeys(["MLAC_SKIP_INSTALL", "MAMBA_EXE", "CONDA_EXE"], "")
        variables = {**unset, "PATH": tmp_path, "MLAC_BUILD": tmp_path / "build", "LOG": log, "LLVM_CANDIDATE": llvm}
        result = expect_status(attempt(ROOT / "scripts/build", *flags, env=variables), status)
        return log.read_text(), result.stderr

    return run


def test_apt_comes_first_and_the_folder_keeps_to_it(build):
    commands, _ = build(llvm="22")
    assert "libmlir-22-dev" in commands.partition("--no-install-recommends")[2]
    assert "micromamba" not in commands
    assert "set up without --conda" in build("--conda", status=1)[1]


@pytest.mark.parametrize(("flags", "llvm"), [((), "(none)"), (("--conda",), "22")], ids=["needed", "asked for"])
def test_conda_installs_once_and_the_folder_keeps_to_it(build, flags, llvm):
    commands, _ = build(*flags, llvm=llvm)
    assert MLIR in commands
    assert "CondaToolchain.cmake" in commands
    assert "--no-install-recommends" not in commands
    assert [line.split()[0] for line in build(llvm="22")[0].splitlines()] == ["ninja"]


@pytest.mark.parametrize("flags", [(), ("--conda",)])
def test_without_either_the_message_names_the_way_out(build, tmp_path, flags):
    (tmp_path / "micromamba").unlink()
    assert "micromamba" in build(*flags, status=1)[1]
