"""The build as it is installed, by CMake or as a Debian package, and a C program that uses it."""

import os
import re
import shlex
import shutil
import subprocess

import pytest
from harness import texts
from harness.tools import BUILD, ROOT, attempt, expect_status, succeed

TOOLS = ["mlac-compile", "mlac-models", "mlac-opt", "mlac-run", "mlac-serve"]
ANSWER = "Yes!"
C_COMPILER = shutil.which("cc") or "clang-22"


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("needs dpkg-dev")
    folder = tmp_path_factory.mktemp("package")
    succeed("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    (built,) = folder.glob("mlac_*.deb")
    return built


@pytest.fixture(scope="module", params=["cmake", "deb"])
def prefix(request, tmp_path_factory):
    """Moved after its installation, to a path with a space."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "cmake":
        succeed("cmake", "--install", BUILD, "--prefix", folder / "usr")
    else:
        succeed("dpkg-deb", "--extract", request.getfixturevalue("package"), folder)
    return (folder / "usr").rename(folder / "my tools")


@pytest.fixture(scope="module")
def artifact(prefix):
    checkpoint = texts.reciter([[*f" {ANSWER}".encode(), texts.EOS]]).write(prefix.parent / "checkpoint")
    succeed(
        prefix / "bin/mlac-compile", texts.write_text_files(checkpoint), "--target", "cpu", "-o", prefix.parent / "m"
    )
    return prefix.parent / "m"


def binaries(prefix):
    return [*(prefix / "bin" / tool for tool in TOOLS), *prefix.glob("lib*/**/libmlac.so.1")]


def test_the_installed_tools_chat(prefix, artifact, tmp_path):
    for model in ([artifact], [prefix.parent / "checkpoint", "--target", "cpu"]):
        command, variables = [prefix / "bin/mlac-run", *model, "--chat"], {"HOME": tmp_path}
        assert subprocess.check_output(command, env=variables, input="Does it work?\n", text=True).strip() == ANSWER


def test_nothing_installed_needs_llvm_or_the_build_folder(prefix):
    assert sorted(path.name for path in (prefix / "bin").iterdir()) == TOOLS
    assert len(binaries(prefix)) == len(TOOLS) + 1
    for binary in binaries(prefix):
        loaded = succeed("ldd", binary).stdout
        assert not re.search(f"not found|LLVM|MLIR|{re.escape(str(BUILD))}", loaded), f"{binary}:\n{loaded}"
    for file in prefix.rglob("*.cmake"):
        assert str(ROOT) not in file.read_text()


def test_the_c_example_finds_the_package_and_answers(prefix, artifact, tmp_path):
    strict = "-DCMAKE_C_FLAGS=-std=c99 -Wall -Wextra -Wpedantic -Werror"
    source, options = prefix / "share/mlac/examples/c", [f"-DCMAKE_PREFIX_PATH={prefix}", strict]
    succeed(
        "cmake", "-S", source, "-B", tmp_path, "-G", "Ninja", *options, env={"CC": os.environ.get("CC", C_COMPILER)}
    )
    succeed("cmake", "--build", tmp_path)
    assert str(prefix) in succeed("ldd", tmp_path / "ask").stdout
    assert succeed(tmp_path / "ask", artifact, "Does it work?").stdout == ANSWER + "\n"
    assert "absent" in expect_status(attempt(tmp_path / "ask", tmp_path / "absent", "Why?"), 1).stderr


def test_pkg_config_finds_the_library(prefix, artifact, tmp_path):
    (package,) = prefix.rglob("mlac.pc")
    flags = succeed("pkg-config", "--cflags", "--libs", "mlac", env={"PKG_CONFIG_PATH": package.parent}).stdout
    succeed(C_COMPILER, prefix / "share/mlac/examples/c/ask.c", "-o", tmp_path / "ask", *shlex.split(flags))
    asked = succeed(tmp_path / "ask", artifact, "Does it work?", env={"LD_LIBRARY_PATH": package.parents[1]})
    assert asked.stdout == ANSWER + "\n"


def test_the_installed_manual_has_no_dead_link(prefix):
    links = [
        (page, target)
        for page in prefix.rglob("*.md")
        for target in re.findall(r"\]\(([^#:) ]+)[#)]", page.read_text())
    ]
    assert len(links) > 100
    assert [f"{page.name}: {target}" for page, target in links if not (page.parent / target).exists()] == []


def test_the_package_depends_on_what_is_linked_and_what_is_loaded(package):
    depends = succeed("dpkg-deb", "--field", package, "Depends").stdout
    names = {each.split()[0] for each in depends.split(",")}
    assert names >= {"libc6", "libcurl4", "libssl3", "ca-certificates"}
    assert not re.search("llvm|mlir|boost|-dev", depends)
    for line in succeed("dpkg-deb", "--contents", package).stdout.splitlines():
        mode, owner, *_ = line.split()
        assert owner == "root/root", line
        assert mode.startswith("l") or mode[4:] in ("r-xr-x", "r--r--"), line
