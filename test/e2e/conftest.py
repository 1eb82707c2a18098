"""Fixtures of the end-to-end tests. `-m gpu`, `-m emulated` and `-m cpu` select the cases of one device."""

import functools
import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pytest
from harness.devices import CPU, EMULATED, EMULATED_HOPPER, GPU, Artifact, Device, require_nvrtc
from harness.models import V2_LITE, Model
from harness.suite import Outcome, Suite
from harness.tools import BUILD

MARKERS = {CPU: "cpu", EMULATED: "emulated", EMULATED_HOPPER: "emulated", GPU: "gpu"}


def pytest_configure(config: pytest.Config) -> None:
    # A mistyped path can look like a model's name. No test may reach the real hub, or see the user's token and cache.
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
        del os.environ[name]
    os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=str(BUILD / "test/hub-home"))
    for marker in sorted(set(MARKERS.values())):
        config.addinivalue_line("markers", f"{marker}: runs on the {marker} device")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "device" in metafunc.fixturenames:
        # Hopper differs only in its kernels, so whole models are emulated once.
        devices = [each for each in MARKERS if each is not EMULATED_HOPPER or "run_suite" in metafunc.fixturenames]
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

    @functools.cache
    def compile_once(device: Device, model: Model, *flags: str) -> Artifact:
        device.require()
        folder = tmp_path_factory.mktemp(model.name)
        return device.compile(model.write(folder / "checkpoint"), folder / "artifact", *flags)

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
