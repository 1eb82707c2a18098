"""The disk cache of compiled CUDA kernels."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.tiny_module import write_module
from harness.tools import COMPILE, ROOT, contents_of, refuse, succeed

pytestmark = pytest.mark.usefixtures("nvrtc")


class Cache:
    def __init__(self, folder):
        self.folder, self.module, self.output = folder / "cache", write_module(folder), folder / "artifact"

    def compile(self, *flags, arch="sm_80", bound=""):
        variables = {"MLAC_CACHE_DIR": self.folder, "MLAC_KERNEL_CACHE_SIZE": bound}
        succeed(COMPILE, self.module, "--arch", arch, "-o", self.output, *flags, env=variables)
        return contents_of(self.output)

    def entries(self):
        """An entry that is written again gets a new inode, since it is renamed into place."""
        return {path: path.stat().st_ino for path in self.folder.rglob("*") if path.is_file()}


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path)


@pytest.fixture
def templates(tmp_path):
    return shutil.copytree(ROOT / "codegen/cuda/kernels", tmp_path / "templates")


def test_several_compiles_fill_one_empty_cache(tmp_path):
    caches = [Cache(tmp_path) for _ in range(6)]
    for index, each in enumerate(caches):
        each.output = tmp_path / f"artifact{index}"
    with ThreadPoolExecutor(len(caches)) as pool:
        first, *others = pool.map(Cache.compile, caches)
    assert all(other == first for other in others)
    assert len(caches[0].entries()) == sum(name.endswith(".cubin") for name in first)


def test_a_second_compile_only_reads_the_cache(cache):
    cold, entries = cache.compile(), cache.entries()
    assert len(entries) == sum(name.endswith(".cubin") for name in cold) > 0
    assert cache.compile() == cold
    assert cache.entries() == entries


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[: len(data) // 2], lambda data: data[:200] + b"\xa5" * 8 + data[208:]],
    ids=["emptied", "cut_short", "overwritten"],
)
def test_damaged_entries_are_made_again(cache, damage):
    cold = cache.compile()
    damaged = {path: damage(path.read_bytes()) for path in cache.entries()}
    for path, data in damaged.items():
        path.write_bytes(data)
    assert cache.compile() == cold
    assert all(path.read_bytes() != data for path, data in damaged.items())


def test_a_cache_that_cannot_be_written_only_costs_time(cache):
    cache.folder.write_text("a file is in the way")
    assert any(name.endswith(".cubin") for name in cache.compile())


def test_the_entries_that_were_used_longest_ago_make_room(cache):
    cache.compile()
    used = set(cache.entries())
    older, newer, foreign = (cache.folder / "kernels" / name for name in ("0" * 32, "1" * 32, "notes"))
    for age, path in enumerate([*used, foreign, older, newer]):
        if path not in used:
            path.write_bytes(bytes(4 << 20))
        os.utime(path, (age, age))
    cache.compile()
    cache.compile(arch="sm_86", bound="7MiB")
    assert set(cache.entries()) > {*used, foreign, newer}
    assert not older.exists()


def test_a_bound_without_its_unit_is_refused(cache):
    variables = {"MLAC_KERNEL_CACHE_SIZE": "2"}
    assert "2GiB" in refuse(COMPILE, cache.module, "--arch", "sm_80", "-o", cache.output, env=variables)


def test_the_architecture_is_part_of_the_key(cache):
    cache.compile()
    count = len(cache.entries())
    cache.compile(arch="sm_86")
    assert len(cache.entries()) == 2 * count


def test_the_templates_text_is_part_of_the_key(cache, templates):
    cache.compile("--kernel-dir", templates)
    count = len(cache.entries())
    with (templates / "common.cuh").open("a") as file:
        file.write("// edited\n")
    cache.compile("--kernel-dir", templates)
    assert len(cache.entries()) == 2 * count


def test_a_header_that_no_kernel_includes_is_no_part_of_the_key(cache, templates):
    cache.compile()
    entries = cache.entries()
    (templates / "linear/matmul.cuh").write_text("#error no kernel here is a linear\n")
    cache.compile("--kernel-dir", templates)
    assert cache.entries() == entries


def test_a_template_that_does_not_compile_is_reported(cache, templates):
    (templates / "common.cuh").write_text("#error the edited template was read\n")
    message = refuse(COMPILE, cache.module, "--arch", "sm_80", "--kernel-dir", templates, "-o", cache.output)
    assert "the edited template was read" in message
    assert not cache.output.exists()
