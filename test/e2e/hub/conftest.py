"""A hub that has published a model, and a user whose cache is empty."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pytest
from harness.hub import Hub, running_hub
from harness.hub_user import Files, User
from harness.models import V2_LITE
from harness.tools import contents_of


@pytest.fixture(scope="module")
def files(tmp_path_factory: pytest.TempPathFactory) -> Files:
    return contents_of(V2_LITE.write(tmp_path_factory.mktemp("single")))


@pytest.fixture(scope="module")
def sharded(tmp_path_factory: pytest.TempPathFactory) -> Files:
    return contents_of(replace(V2_LITE, shards=2).write(tmp_path_factory.mktemp("sharded")))


@pytest.fixture
def hub(files: Files) -> Iterator[Hub]:
    with running_hub() as running:
        running.publish(files)
        yield running


@pytest.fixture
def user(hub: Hub, tmp_path: Path) -> User:
    return User(hub, tmp_path)
