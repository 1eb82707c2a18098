"""Fixtures of the end-to-end tests. `-m gpu`, `-m emulated` and `-m cpu` select the cases of one device."""

import fcntl
import functools
import hashlib
import os
import shutil
import signal
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pytest
from harness.devices import CPU, EMULATED, EMULATED_HOPPER, GPU, Artifact, Device, require_nvrtc
from harness.models import V2_LITE, Model
from harness.suite import Outcome, Suite
from harness.tools import BUILD, TEST_VENV, contents_of

MARKERS = {CPU: "cpu", EMULATED: "emulated", EMULATED_HOPPER: "emulated", GPU: "gpu"}
# Each worker takes whole modules, in order. These go first, so that none of them is left to run alone at the end.
LONGEST_MODULES = [
    "test_attention_kernels",
    "test_linear_kernels",
    "test_expert_kernels",
    "test_sparse_kernels",
    "test_report",
    "test_models",
    "test_kernel_variants",
    "test_windows",
    "test_families",
    "test_sharding",
    "test_formats",
    "test_fast_cpu_kernels",
    "test_tokenizer",
    "test_ranks",
    "test_overflows",
    "test_row_kernels",
]


def pytest_configure(config: pytest.Config) -> None:
    # A mistyped path can look like a model's name. No test may reach the real hub, or see the user's token and cache.
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
        del os.environ[name]
    os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=str(BUILD / "test/hub-home"))
    # A shell's background job ignores SIGINT, and so would the tools that the tests interrupt.
    if "PYTEST_XDIST_WORKER" not in os.environ:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    for marker in sorted(set(MARKERS.values())):
        config.addinivalue_line("markers", f"{marker}: runs on the {marker} device")
    config.addinivalue_line("markers", "cuda_only: has no case for the cpu device")
    config.addinivalue_line("markers", "hopper_only: has cases only for sm_90")
    sys.path.insert(0, sysconfig.get_path("purelib", "venv", {"base": str(TEST_VENV)}))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    places = {module: place for place, module in enumerate(LONGEST_MODULES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "device" in metafunc.fixturenames:
        # Hopper differs only in its kernels, so whole models are emulated once.
        devices = [each for each in MARKERS if each is not EMULATED_HOPPER or "run_suite" in metafunc.fixturenames]
        if metafunc.definition.get_closest_marker("cuda_only"):
            devices.remove(CPU)
        if metafunc.definition.get_closest_marker("hopper_only"):
            devices = [EMULATED_HOPPER, GPU]
        cases = [pytest.param(each, id=each.name, marks=getattr(pytest.mark, MARKERS[each])) for each in devices]
        metafunc.parametrize("device", cases, indirect=True, scope="module")


@pytest.fixture(scope="module")
def device(request: pytest.FixtureRequest) -> Device:
    chosen: Device = request.param
    chosen.require()
    return chosen


@pytest.fixture(scope="session")
def nvrtc() -> None:
    require_nvrtc()


@pytest.fixture(scope="module")
def run_suite(device: Device, tmp_path_factory: pytest.TempPathFactory) -> Callable[[Suite], Outcome]:
    """Runs a suite once for all of its cases, also where that fails."""
    outcomes: dict[Suite, Outcome | AssertionError] = {}

    def run(suite: Suite) -> Outcome:
        if suite not in outcomes:
            try:
                outcomes[suite] = suite.run(device, tmp_path_factory.mktemp(device.name))
            except AssertionError as error:
                outcomes[suite] = error
        outcome = outcomes[suite]
        if isinstance(outcome, AssertionError):
            raise outcome
        return outcome

    return run


@pytest.fixture(scope="session")
def compiled(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., Artifact]:
    """`compiled(device, model, *flags)` is an artifact that tests share, and so must not change."""
    own = tmp_path_factory.getbasetemp()
    common = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    @functools.cache
    def compile_once(device: Device, model: Model, *flags: str) -> Artifact:
        device.require()
        folder = tmp_path_factory.mktemp(model.name)
        checkpoint = model.write(folder / "checkpoint")
        key = hashlib.sha256(repr((device, flags, sorted(contents_of(checkpoint).items()))).encode()).hexdigest()
        made = common / key
        with made.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (made / "finished").exists():
                made.mkdir(exist_ok=True)
                device.compile(checkpoint, made / "artifact", *flags)
                (made / "finished").touch()
        # Each worker has a copy, since a run keeps its files beside the artifact.
        return device.artifact_at(shutil.copytree(made, folder, dirs_exist_ok=True) / "artifact")

    return compile_once


@pytest.fixture
def checkpoint(tmp_path: Path) -> Path:
    """A checkpoint of V2_LITE that the test may change."""
    return V2_LITE.write(tmp_path / "checkpoint")


@pytest.fixture
def artifact(compiled: Callable[..., Artifact], tmp_path: Path) -> Artifact:
    """An artifact of V2_LITE for the CPU that the test may change."""
    shared = compiled(CPU, V2_LITE)
    return replace(shared, path=shutil.copytree(shared.path, tmp_path / "artifact"))
