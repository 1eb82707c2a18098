"""The hub's cache: its place, its layout, and files that have changed in it."""

import fcntl
import subprocess
from pathlib import Path

import pytest
from harness.hub import NAME, checksum
from harness.hub_user import PATIENCE, WEIGHTS, alter_in_place, read_until, with_config
from harness.tools import COMPILE, V2_LITE_CONFIG, contents_of, environment, refuse


def test_the_cache_has_the_layout_of_huggingface_hub(user, hub, files):
    wanted = {**files, "generation_config.json": b"{}"}
    commit = hub.publish({**wanted, "pytorch_model.bin": b"pickle", "modeling.py": b"code", "onnx/a.safetensors": b"x"})
    assert "Downloading" in user.fetch().stderr
    assert contents_of(user.cache) == {
        "refs/main": commit.encode(),
        **{f"blobs/{checksum(name, contents)}": contents for name, contents in wanted.items()},
        **{f"snapshots/{commit}/{name}": contents for name, contents in wanted.items()},
    }
    for name, contents in wanted.items():
        assert (user.snapshot() / name).readlink() == Path("../../blobs", checksum(name, contents))


@pytest.mark.parametrize("offline", ["0", "1"])
def test_a_cache_that_another_program_filled_is_used(user, hub, files, offline):
    for folder in (user.snapshot(), user.cache / "blobs", user.cache / "refs"):
        folder.mkdir(parents=True)
    (user.cache / "refs/main").write_text(hub.branches["main"])
    for name, contents in files.items():
        (user.cache / "blobs" / checksum(name, contents)).write_bytes(contents)
        (user.snapshot() / name).symlink_to(f"../../blobs/{checksum(name, contents)}")
    user.fetch(HF_HUB_OFFLINE=offline)
    assert [hub.downloads(name) for name in files] == [[], []]
    assert bool(hub.requests) == (offline == "0")


@pytest.mark.parametrize(
    ("variable", "inside"),
    [
        ("HF_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HOME", ".cache/huggingface/hub"),
    ],
)
def test_the_first_variable_that_is_set_places_the_cache(user, tmp_path, variable, inside):
    order = ["HF_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME", "HOME"]
    user.fetch(**{each: tmp_path / each if order.index(each) >= order.index(variable) else "" for each in order})
    assert list(tmp_path.rglob("refs")) == [tmp_path / variable / inside / "models--owner--model/refs"]


@pytest.mark.parametrize(
    ("variable", "value", "cache"),
    [
        ("HF_HOME", "$PLACE/a", "a/hub"),
        ("HF_HOME", "~/${PART}s/$PART.d", "parts/part.d/hub"),
        ("HF_HOME", "$PLACE/$UNSET/${UNSET}$EMPTY/$", "$UNSET/${UNSET}/$/hub"),
        ("HF_HUB_CACHE", "${PLACE}/b", "b"),
        ("XDG_CACHE_HOME", "$HOME/c", "c/huggingface/hub"),
    ],
)
def test_variables_in_a_path_are_expanded(user, tmp_path, monkeypatch, variable, value, cache):
    monkeypatch.chdir(tmp_path)
    user.fetch(**{"HF_HOME": "", "HOME": tmp_path, "PLACE": tmp_path, "PART": "part", "EMPTY": "", variable: value})
    assert list(tmp_path.rglob("refs")) == [tmp_path / cache / "models--owner--model/refs"]


@pytest.mark.parametrize(
    ("shared", "folders", "locks", "blobs"),
    [(0o755, 0o700, 0o664, 0o600), (0o2775, 0o2770, 0o664, 0o640), (0o1777, 0o1777, 0o666, 0o644)],
    ids=["private", "group", "all"],
)
def test_a_shared_cache_stays_open_to_those_who_share_it(user, shared, folders, locks, blobs):
    home = user.folder / "home"
    home.mkdir()
    home.chmod(shared)
    subprocess.run(user.command(), env=environment(user.env()), umask=0o077, capture_output=True, check=True)

    def modes(pattern):
        return {path.stat().st_mode & 0o7777 for path in home.glob(pattern)}

    assert (modes("hub/**"), modes("**/*.lock"), modes("**/blobs/*")) == ({folders}, {locks}, {blobs})


def test_a_lock_that_is_not_writable_is_still_honoured(user, files):
    lock = user.cache.parent / ".locks" / user.cache.name / f"{checksum(WEIGHTS, files[WEIGHTS])}.lock"
    lock.parent.mkdir(parents=True)
    lock.touch(0o444)
    with lock.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with user.fetching() as process:
            read_until(process, "Waiting for another program")
            fcntl.flock(held, fcntl.LOCK_UN)
            assert process.wait(PATIENCE) == 0


def test_no_output_replaces_a_file_of_the_cache(user, files):
    user.fetch()
    before = contents_of(user.cache)
    blob = user.cache / "blobs" / checksum(WEIGHTS, files[WEIGHTS])
    for output in (user.snapshot() / WEIGHTS, user.snapshot() / "config.json", blob, user.cache / "refs/main"):
        for model in (NAME, V2_LITE_CONFIG):
            assert "would replace" in refuse(COMPILE, model, "--target", "cpu", "--report", output, env=user.env())
    assert contents_of(user.cache) == before


def test_truncated_weights_in_the_cache_are_replaced(user, files):
    user.fetch()
    (user.snapshot() / WEIGHTS).write_bytes(files[WEIGHTS][:100_000])
    user.fetch()
    assert contents_of(user.snapshot()) == files


def test_weights_that_were_altered_at_the_same_size_are_replaced(user, hub, files):
    user.fetch()
    alter_in_place(user.snapshot() / WEIGHTS)
    assert "is downloaded again" in user.fetch().stderr
    assert contents_of(user.snapshot()) == files
    assert hub.downloads(WEIGHTS) == [0, 0]


def test_a_config_that_was_altered_at_the_same_size_is_refused_and_kept(user, files):
    user.fetch()
    alter_in_place(user.snapshot() / "config.json")
    assert "config.json has changed" in user.refusal()
    assert contents_of(user.snapshot()) != files


def test_weights_are_hashed_again_only_once_they_were_touched(user, hub, files):
    user.fetch()
    record = user.env()["MLAC_CACHE_DIR"] / "hub" / checksum(WEIGHTS, files[WEIGHTS])
    first = record.stat().st_ino  # each hashing ends by replacing the record
    user.fetch()
    assert record.stat().st_ino == first
    (user.snapshot() / WEIGHTS).touch()
    user.fetch()
    assert record.stat().st_ino != first
    assert hub.downloads(WEIGHTS) == [0]


def test_an_edited_config_in_the_cache_is_kept_with_a_warning(user, files):
    user.fetch()
    edited = with_config(files, note="mine")
    (user.snapshot() / "config.json").write_bytes(edited["config.json"])
    for offline in ("0", "1"):
        assert "differs from the hub's" in user.fetch(HF_HUB_OFFLINE=offline).stderr
    assert contents_of(user.snapshot()) == edited
