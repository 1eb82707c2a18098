"""Running a model by its name or its checkpoint's folder, and mlac-models."""

import json
import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from harness.hub import NAME, Reply, running_hub
from harness.ranks import mpirun
from harness.server import wait_until
from harness.texts import EOS, reciter, write_text_files
from harness.tools import BUILD, COMPILE, RUN, contents_of, environment, refuse, succeed

MODELS = BUILD / "bin/mlac-models"
ON_CPU = ("--target", "cpu")
ASK = ("--chat", "--prompt", "Well?")


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """The files of a model for each answer."""
    return {
        answer: contents_of(
            write_text_files(reciter([[*f" {answer}".encode(), EOS]]).write(tmp_path_factory.mktemp("m")))
        )
        for answer in ("Yes", "No")
    }


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, contents in files.items():
        (folder / name).write_bytes(contents)
    return folder


@pytest.fixture
def folder(checkpoints, tmp_path):
    return write(tmp_path / "my model", checkpoints["Yes"])


class User:
    def __init__(self, home):
        self.models, self.downloads = home / "cache/models", home / "hub-home"
        self.env = {"MLAC_CACHE_DIR": self.models.parent, "HF_HOME": self.downloads}

    def ask(self, model, *flags, tool=RUN, **env):
        """The answer, and whether it took a compile."""
        result = succeed(tool, model, *ON_CPU, *ASK, *flags, env=self.env | env)
        return result.stdout.strip(), "compiling" in result.stderr

    def start(self, model):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([RUN, model, *ON_CPU, *ASK], env=environment(self.env), text=True, **streams)

    def manage(self, *words):
        return succeed(MODELS, *words, env=self.env).stdout

    def listed(self):
        return json.loads(self.manage("list", "--json"))


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


@pytest.fixture
def hub(checkpoints, user):
    with running_hub() as running:
        running.publish(checkpoints["Yes"])
        user.env |= {"HF_ENDPOINT": running.address, "HF_HUB_OFFLINE": "0", "no_proxy": "127.0.0.1"}
        yield running


@pytest.fixture
def stall(hub):
    """Holds the download of the weights until it is set."""
    release = threading.Event()
    hub.tamper = lambda request, _: (request.downloads("model.safetensors") and release.wait(60)) and None
    yield release
    release.set()


def test_a_name_is_compiled_once_and_then_needs_neither_the_hub_nor_its_files(user, hub):
    assert user.ask(NAME) == ("Yes", True)
    hub.requests.clear()
    assert user.ask(f"{NAME}@main") == ("Yes", False)
    assert len(hub.requests) == 1

    shutil.rmtree(user.downloads)
    assert user.ask(NAME) == ("Yes", False)
    assert user.ask(NAME, HF_HUB_OFFLINE="1") == ("Yes", False)
    assert len(hub.requests) == 2
    hub.tamper = lambda *_: Reply(503)
    assert user.ask(NAME) == ("Yes", False)


def test_a_new_commit_takes_the_place_of_the_old_one(user, hub, checkpoints):
    first = hub.branches["main"]
    user.ask(NAME)
    second = hub.publish(checkpoints["No"])
    assert user.ask(NAME) == ("No", True)
    assert user.ask(NAME, "--revision", first) == ("Yes", True)
    assert [(row["model"], row["version"]) for row in user.listed()] == [(NAME, second), (f"{NAME}@{first}", first)]


@pytest.mark.parametrize("broken", ["config.json", "model.safetensors"])
def test_a_failed_update_keeps_the_old_artifact(user, hub, checkpoints, broken):
    user.ask(NAME)
    hub.publish(checkpoints["No"] | {broken: b"{"})
    assert broken in refuse(RUN, NAME, *ON_CPU, *ASK, env=user.env)
    assert user.ask(NAME, HF_HUB_OFFLINE="1") == ("Yes", False)


def test_a_folder_is_compiled_again_when_its_contents_change(user, folder, checkpoints):
    assert user.ask(folder) == ("Yes", True)
    (folder / "notes.json").write_text("{}")
    write(folder / "checkpoint-500", checkpoints["No"])
    assert user.ask(f"{folder}/../{folder.name}/") == ("Yes", False)

    weights = folder / "model.safetensors"
    before = weights.stat()
    weights.write_bytes(checkpoints["No"][weights.name])
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert weights.stat().st_size == before.st_size
    assert user.ask(folder) == ("No", True)
    assert len(user.listed()) == 1


def test_the_options_and_the_compiler_are_part_of_the_key(user, folder, tmp_path):
    user.ask(folder)
    assert user.ask(folder, "--precision", "exact") == ("Yes", True)

    other = Path(shutil.copy(RUN, tmp_path))
    assert str(tmp_path / "mlac-compile") in refuse(other, folder, *ASK, env=user.env)
    (tmp_path / "mlac-compile").write_text(f'#!/bin/sh\nexec "{COMPILE}" "$@"\n')
    (tmp_path / "mlac-compile").chmod(0o755)
    assert user.ask(folder, tool=other) == ("Yes", True)
    assert sorted(row["state"] for row in user.listed()) == ["other mlac", "ready", "ready"]


def test_a_folder_that_changes_during_its_compile_is_not_kept(user, folder, tmp_path):
    other = shutil.copy(RUN, tmp_path)
    (tmp_path / "mlac-compile").write_text(f'#!/bin/sh\n"{COMPILE}" "$@" && echo >> "$1/config.json"\n')
    (tmp_path / "mlac-compile").chmod(0o755)
    assert "changed while it was being compiled" in refuse(other, folder, *ON_CPU, *ASK, env=user.env)
    assert os.listdir(user.models) == []


def test_two_first_runs_compile_once(user, hub, stall):
    with user.start(NAME) as first:
        wait_until(lambda: hub.downloads("model.safetensors"))
        with user.start(NAME) as second:
            assert "waiting for another process" in second.stderr.readline()
            assert "being compiled" in refuse(MODELS, "remove", NAME, env=user.env)
            stall.set()
            results = [first.communicate(), second.communicate()]
    assert [(answer.strip(), "compiling" in log) for answer, log in results] == [("Yes", True), ("Yes", False)]


@pytest.mark.parametrize(("number", "left"), [(signal.SIGKILL, ["unfinished"]), (signal.SIGINT, [])])
def test_a_run_that_is_ended_takes_its_compiler_along_and_leaves_nothing_to_trust(user, hub, stall, number, left):
    with user.start(NAME) as run:
        wait_until(lambda: hub.downloads("model.safetensors"))
        run.send_signal(number)
        assert "interrupted" in run.communicate()[1]  # the pipe ends with the compiler
    assert [row["state"] for row in user.listed()] == left
    stall.set()
    assert user.ask(NAME) == ("Yes", True)


@pytest.mark.parametrize("damaged", ["artifact/weights-0.bin", "artifact/manifest.json", "record.json"])
def test_a_damaged_entry_is_compiled_again(user, folder, damaged):
    entry = Path(user.manage("add", folder, *ON_CPU).strip()).parent
    os.truncate(entry / damaged, 10)
    assert user.ask(folder) == ("Yes", True)


def test_ranks_compile_once_for_their_number(user, folder):
    result = succeed(*mpirun(2), RUN, folder, *ON_CPU, *ASK, env=user.env)
    assert (result.stdout.strip(), result.stderr.count("Artifact  ")) == ("Yes", 1)
    (row,) = user.listed()
    assert user.manage("add", folder, "--tp", 2, *ON_CPU) == row["artifact"] + "\n"
    assert json.loads(user.manage("show", row["id"], "--json"))["ranks"] == 2


def test_removing_touches_nothing_else(user, hub, folder, tmp_path):
    named = Path(user.manage("add", NAME, *ON_CPU).strip())
    kept = Path(user.manage("add", folder, *ON_CPU).strip())
    (named / "link").symlink_to(folder)
    (user.models / "0123456789ab").symlink_to(folder)
    write(user.models / "mine", {"file": b"!"})
    write(user.models / "202601151230", {"file": b"!"})

    def all_else():
        return [contents_of(each) for each in (user.downloads, folder, user.models / "mine")]

    before = all_else()
    for stranger in ("mine", "..", "", "0123456789ab", "owner/other", kept):
        assert "nothing was removed" in refuse(MODELS, "remove", NAME, stranger, env=user.env)
    assert named.parent.name in user.manage("remove", NAME)
    assert [row["artifact"] for row in user.listed()] == [str(kept)]
    user.manage("remove", "--all")
    assert sorted(os.listdir(user.models)) == ["0123456789ab", "202601151230", "mine"]
    assert all_else() == before


def test_what_cannot_be_compiled_leaves_nothing(user, hub, folder):
    assert "owner/absent" in refuse(RUN, "owner/absent", *ASK, env=user.env)
    hub.requests.clear()
    assert "does not exist" in refuse(RUN, "out/absent.mlac", *ASK, env=user.env)
    assert hub.requests == []
    (folder / "model.safetensors").unlink()
    assert "no .safetensors" in refuse(RUN, folder, *ASK, env=user.env)
    assert os.listdir(user.models) == []


def test_an_artifact_takes_no_options_of_the_compiler(artifact):
    assert "--quantize" in refuse(RUN, artifact.path, "--bench", "--quantize", "int4", status=2)


def test_an_artifact_is_described_as_its_compile_reported(user, folder, tmp_path):
    folder = folder.rename(tmp_path / "red\x1b[31m")
    succeed(COMPILE, folder, *ON_CPU, "-o", tmp_path / "out", "--report", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    shown = json.loads(user.manage("show", tmp_path / "out", "--json"))
    for key in ("target", "arch", "ranks", "weight_bytes", "cache_bytes_per_token"):
        assert shown[key] == report[key]
    text = user.manage("show", tmp_path / "out")
    assert "Model     red\N{SYMBOL FOR ESCAPE}[31m\n" in text
    assert "chats, text and token ids" in text
    assert "mlac-models add" in refuse(MODELS, "show", folder, env=user.env)
