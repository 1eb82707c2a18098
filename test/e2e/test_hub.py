"""Models by their names, from a hub on loopback."""

import fcntl
import json
import os
import signal
import subprocess
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from harness.hub import NAME, Hub, Reply, checksum, listening, running_hub
from harness.models import V2_LITE
from harness.tools import COMPILE, V2_LITE_CONFIG, contents_of, environment, refuse, succeed

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
TOKEN = "hf_made_up_for_this_test"
CUT = 100_000  # bytes into the weights
PATIENCE = 60  # seconds, which only a failing test waits


@dataclass
class User:
    """Most tests stop the compiler after its first pass, by when it has read every file's header."""

    hub: Hub
    folder: Path

    @property
    def cache(self):
        return self.folder / "home/hub/models--owner--model"

    def snapshot(self, branch="main"):
        return self.cache / "snapshots" / self.hub.branches[branch]

    def env(self, **changes):
        usual = {"HF_HOME": self.folder / "home", "HF_ENDPOINT": self.hub.address, "HF_HUB_OFFLINE": "0"}
        return {**usual, "MLAC_CACHE_DIR": self.folder.with_name(self.folder.name + "-own"), "no_proxy": "*", **changes}

    def command(self, *flags, name=NAME):
        return [str(COMPILE), name, "--target", "cpu", "--stop-after", "absorb-mla", *flags]

    def fetch(self, *flags, name=NAME, **variables):
        return succeed(*self.command(*flags, name=name), env=self.env(**variables))

    def refusal(self, *flags, name=NAME, **variables):
        return refuse(*self.command(*flags, name=name), env=self.env(**variables))

    @contextmanager
    def fetching(self):
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(self.command(), env=environment(self.env()), **streams) as process:
            try:
                yield process
            finally:
                process.kill()

    def partial_blob(self, files):
        return self.cache / "blobs" / f"{checksum(WEIGHTS, files[WEIGHTS])}.incomplete"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return contents_of(V2_LITE.write(tmp_path_factory.mktemp("single")))


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    return contents_of(replace(V2_LITE, shards=2).write(tmp_path_factory.mktemp("sharded")))


@pytest.fixture
def hub(files):
    with running_hub() as running:
        running.publish(files)
        yield running


@pytest.fixture
def user(hub, tmp_path):
    return User(hub, tmp_path)


def with_config(files, **changes):
    return {**files, "config.json": json.dumps({**V2_LITE.config, **changes}).encode()}


def on_weights(change, times=1):
    """A tampering with the first downloads of the weights."""
    turns = iter(range(times))
    return lambda request, reply: (
        change(reply) if request.downloads(WEIGHTS) and next(turns, None) is not None else None
    )


def cut_short(reply):
    return replace(reply, pieces=[reply.body[:CUT]])


def flip_a_bit(reply):
    return replace(reply, body=reply.body[:-1] + bytes([reply.body[-1] ^ 1]))


@contextmanager
def stalled_weights(hub):
    """The first download of the weights stands still at CUT, until the event is set."""
    released = threading.Event()

    def pieces(body):
        yield body[:CUT]
        released.wait(PATIENCE)
        yield body[CUT:]

    hub.tamper = on_weights(lambda reply: replace(reply, pieces=pieces(reply.body)))
    try:
        yield released
    finally:
        released.set()


def wait_for_size(path, size):
    deadline = time.monotonic() + PATIENCE
    while not (path.exists() and path.stat().st_size == size):
        assert time.monotonic() < deadline, f"{path} did not reach {size} bytes"
        time.sleep(0.01)


def alter_in_place(path):
    """Changes the last byte, and leaves the size and the time of modification."""
    before = path.stat()
    contents = path.read_bytes()
    path.write_bytes(contents[:-1] + bytes([contents[-1] ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def read_until(process, text):
    assert any(text in line for line in process.stderr), f"it ended without saying {text}"


# ---- What is fetched, and where it goes


def test_a_name_gives_the_weights_of_its_folder(user, checkpoint, tmp_path):
    for model, output in ((NAME, "named"), (checkpoint, "local")):
        succeed(COMPILE, model, "--target", "cpu", "-o", tmp_path / output, env=user.env())
    assert (tmp_path / "named/weights-0.bin").read_bytes() == (tmp_path / "local/weights-0.bin").read_bytes()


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


@pytest.mark.parametrize("has_index", [True, False])
def test_shards(user, hub, sharded, has_index):
    wanted = {name: contents for name, contents in sharded.items() if has_index or name != INDEX}
    hub.publish({**wanted, "consolidated.safetensors": b"not in the index"} if has_index else wanted)
    user.fetch()
    assert contents_of(user.snapshot()) == wanted


def test_revisions(user, hub, files):
    commit = hub.publish(with_config(files, note="proposed"), "refs/pr/1")
    user.fetch("--revision", "refs/pr/1")
    assert (user.cache / "refs/refs/pr/1").read_text() == commit
    for revision in ("refs/pr/1", commit):
        user.fetch(name=f"{NAME}@{revision}", HF_HUB_OFFLINE="1")
    assert "HF_HUB_OFFLINE" in user.refusal(HF_HUB_OFFLINE="1")
    assert "no revision v9" in user.refusal("--revision", "v9")
    assert "Give only one" in user.refusal("--revision", "main", name=f"{NAME}@v9")


def test_a_new_commit_downloads_only_what_changed(user, hub, files):
    user.fetch()
    commit = hub.publish(with_config(files, note="newer"))
    user.fetch()
    assert (user.cache / "refs/main").read_text() == commit
    assert contents_of(user.snapshot()) == hub.commits[commit]
    assert hub.downloads(WEIGHTS) == [0]


def test_a_branch_that_moves_during_a_download_does_not_mix_versions(user, hub, files):
    first = user.snapshot()

    def move(request, _):
        if request.downloads("config.json"):
            hub.publish({**files, WEIGHTS: b"of another version"})

    hub.tamper = move
    user.fetch()
    assert contents_of(first) == files


def test_a_folder_wins_over_a_name(user, hub, tmp_path, monkeypatch):
    V2_LITE.write(tmp_path / NAME)
    monkeypatch.chdir(tmp_path)
    user.fetch()
    assert "--revision" in refuse(*user.command("--revision", "main"), env=user.env(), status=2)
    assert hub.requests == []


def test_random_weights_need_no_download_and_ignore_an_earlier_one(user, hub):
    user.fetch("--random-weights", "1")
    assert hub.downloads(WEIGHTS) == []
    user.fetch()
    user.fetch("--random-weights", "1")


def test_an_unsupported_model_is_refused_before_its_weights(user, hub, files):
    hub.publish(with_config(files, model_type="mamba"))
    assert "mamba" in user.refusal()
    assert hub.downloads(WEIGHTS) == []


def test_too_many_ranks_are_refused_before_the_weights(user, hub, files):
    hub.publish(files)
    assert "The counts that work: 1, 2\n" in user.refusal("--tp", "3")
    assert hub.downloads(WEIGHTS) == []


def test_a_model_without_safetensors(user, hub, files):
    hub.publish({"config.json": files["config.json"], "pytorch_model.bin": b"pickle"})
    assert "no .safetensors file" in user.refusal()


def test_weights_that_cannot_fit_the_disk_are_not_begun(user, hub):
    hub.tamper = lambda _, reply: reply.headers.update({"X-Linked-Size": str(2**59)} if reply.status == 302 else {})
    assert "Make room" in user.refusal()
    assert hub.downloads(WEIGHTS) == []


def test_a_mirror_that_only_serves_files(user, hub, files):
    def serve_plainly(request, _):
        name = request.path.removeprefix(f"/{NAME}/resolve/main/")
        return Reply(200, {"ETag": '"../1"'}, files[name]) if name in files else Reply(404)

    hub.tamper = serve_plainly
    assert "gives no checksums" in user.fetch().stderr
    (snapshot,) = (user.cache / "snapshots").iterdir()
    assert contents_of(snapshot) == files
    user.fetch(HF_HUB_OFFLINE="1")
    alter_in_place(snapshot / WEIGHTS)
    user.fetch()
    assert contents_of(snapshot) == files


# ---- Without the hub


def test_offline_without_a_cached_copy(user, hub):
    message = user.refusal(HF_HUB_OFFLINE="1")
    assert NAME in message
    assert "HF_HUB_OFFLINE" in message
    assert hub.requests == []


def test_offline_names_a_missing_shard(user, hub, sharded):
    hub.publish(sharded)
    user.fetch()
    (user.snapshot() / "model-00002-of-00002.safetensors").unlink()
    assert "lacks model-00002-of-00002.safetensors" in user.refusal(HF_HUB_OFFLINE="1")


@pytest.mark.parametrize("name", [WEIGHTS, "config.json"])
@pytest.mark.parametrize("has_record", [True, False])
def test_without_the_hub_an_altered_file_is_refused(user, hub, tmp_path, name, has_record):
    user.fetch(**{} if has_record else {"MLAC_CACHE_DIR": tmp_path / "elsewhere"})
    alter_in_place(user.snapshot() / name)
    assert f"{name} has changed" in user.refusal(HF_HUB_OFFLINE="1")
    hub.tamper = lambda *_: Reply(503)
    assert f"{name} has changed" in user.refusal()


def test_a_cached_copy_serves_while_the_hub_is_down(user, hub):
    user.fetch()
    hub.tamper = lambda *_: Reply(503)
    assert "warning: using the cached copy" in user.fetch().stderr


def test_a_failed_update_leaves_the_old_version_usable(user, hub, files):
    user.fetch()
    hub.publish({**files, WEIGHTS: b"newer"})
    hub.tamper = on_weights(lambda _: Reply(400))
    assert "HTTP 400" in user.refusal()
    user.fetch(HF_HUB_OFFLINE="1")


def test_an_unknown_name(user):
    assert "Check the name" in user.refusal(name="owner/other")
    assert not (user.folder / "home").exists()


# ---- Broken transfers


@pytest.mark.parametrize(
    ("change", "first_bytes"),
    [(cut_short, [0, CUT]), (flip_a_bit, [0, 0]), (lambda _: Reply(503), [0, 0]), (lambda _: Reply(429), [0, 0])],
    ids=["cut", "damaged", "unavailable", "limited"],
)
def test_a_passing_fault_is_tried_again(user, hub, files, change, first_bytes):
    hub.tamper = on_weights(change)
    user.fetch()
    assert hub.downloads(WEIGHTS) == first_bytes
    assert contents_of(user.snapshot()) == files


@pytest.mark.parametrize(
    "headers",
    [
        {"RateLimit": '"api";r=0;t=900'},
        {"RateLimit": '"pages";r=4;t=2000, "api"; t=900; r=0', "Retry-After": "1"},
        {"RateLimit": '"api";r=0;t=900', "ratelimit": '"pages";r=0;t=1'},
        {"RateLimit": '"api";r=3;t=1', "Retry-After": "901"},
    ],
    ids=str,
)
def test_a_long_limit_on_the_rate_is_not_waited_for(user, hub, headers):
    hub.tamper = on_weights(lambda _: Reply(429, headers))
    assert "(HTTP 429) for another 901 s" in user.refusal()
    assert hub.downloads(WEIGHTS) == [0]


def test_a_short_limit_on_the_rate_is_waited_for(user, hub):
    times = []

    def limit(request, _):
        if request.downloads(WEIGHTS):
            times.append(time.monotonic())
            return Reply(429, {"RateLimit": '"resolvers";r=0;t=1'}) if times[-1] < times[0] + 1 else None
        return None

    hub.tamper = limit
    user.fetch()
    assert hub.downloads(WEIGHTS) == [0, 0]


def test_a_long_wait_is_announced(user, hub):
    hub.tamper = on_weights(lambda _: Reply(429, {"RateLimit": '"resolvers";r=0;t=299'}))
    with user.fetching() as process:
        read_until(process, "Waiting, since")


def test_a_silent_server_times_out_and_is_asked_for_the_rest(user, hub):
    with stalled_weights(hub):
        user.fetch(HF_HUB_DOWNLOAD_TIMEOUT="1")
    assert hub.downloads(WEIGHTS)[-1] == CUT


def test_a_server_that_cannot_resume(user, hub, files):
    replies = iter([cut_short(Reply(200, body=files[WEIGHTS])), Reply(200, body=files[WEIGHTS])])
    hub.tamper = on_weights(lambda _: next(replies), times=2)
    user.fetch()
    assert hub.downloads(WEIGHTS) == [0, CUT]
    assert contents_of(user.snapshot()) == files


@pytest.mark.parametrize("name", [WEIGHTS, "config.json"])
def test_a_file_that_misses_its_checksum_is_not_kept(user, hub, files, name):
    hub.tamper = lambda request, reply: flip_a_bit(reply) if request.downloads(name) else None
    message = user.refusal()
    assert name in message
    assert "does not match the checksum" in message
    assert not (user.snapshot() / name).exists()
    assert list(user.cache.glob(f"blobs/{checksum(name, files[name])}*")) == []


def test_more_bytes_than_were_announced(user, hub):
    hub.tamper = on_weights(lambda reply: replace(reply, body=reply.body + b"more"))
    assert "sent more than" in user.refusal()


def test_damaged_remains_of_an_earlier_download_are_replaced(user, hub, files):
    user.partial_blob(files).parent.mkdir(parents=True)
    user.partial_blob(files).write_bytes(bytes(CUT))
    user.fetch()
    assert hub.downloads(WEIGHTS) == [CUT, 0]
    assert contents_of(user.snapshot()) == files


def test_truncated_weights_in_the_cache_are_replaced(user, files):
    user.fetch()
    (user.snapshot() / WEIGHTS).write_bytes(files[WEIGHTS][:CUT])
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


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 1), (signal.SIGKILL, -signal.SIGKILL)])
def test_the_next_run_resumes_an_interrupted_download(user, hub, files, number, status):
    with stalled_weights(hub), user.fetching() as process:
        wait_for_size(user.partial_blob(files), CUT)
        process.send_signal(number)
        assert process.wait(PATIENCE) == status
    assert not (user.snapshot() / WEIGHTS).exists()
    user.fetch()
    assert hub.downloads(WEIGHTS) == [0, CUT]
    assert contents_of(user.snapshot()) == files


def test_two_downloads_at_once_share_one_transfer_and_show_its_progress(user, hub, files):
    with stalled_weights(hub) as released, user.fetching() as first:
        wait_for_size(user.partial_blob(files), CUT)
        with user.fetching() as second:
            read_until(second, "Waiting for another program")
            for process in (first, second):
                read_until(process, f" {100 * CUT // len(files[WEIGHTS])}%")
            released.set()
            assert (first.wait(PATIENCE), second.wait(PATIENCE)) == (0, 0)
    assert hub.downloads(WEIGHTS) == [0]
    assert contents_of(user.snapshot()) == files


# ---- The token


def tokens_seen(hub, server):
    return {request.authorization for request in hub.requests if request.server == server}


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_opens_a_gated_model(user, hub, source):
    def gate(request, _):
        refused = request.server == hub.address and request.authorization != f"Bearer {TOKEN}"
        return Reply(403, {"X-Error-Code": "GatedRepo"}) if refused else None

    hub.tamper = gate
    assert "set HF_TOKEN" in user.refusal()
    assert "hf_wrong" not in user.refusal(HF_TOKEN="hf_wrong")
    if source == "file":
        (user.folder / "home").mkdir()
        (user.folder / "home/token").write_text(TOKEN + "\n")
    result = user.fetch(HF_TOKEN=TOKEN if source == "variable" else "")
    assert TOKEN not in result.stdout + result.stderr


@pytest.mark.parametrize("other", ["port", "host"])
def test_the_token_does_not_follow_a_redirect_to_another(user, hub, other):
    place = ("127.0.0.2", int(hub.address.rpartition(":")[2])) if other == "host" else ()
    with listening(hub, *place) as hub.store:
        user.fetch(HF_TOKEN=TOKEN)
    assert tokens_seen(hub, hub.address) == {f"Bearer {TOKEN}"}
    assert tokens_seen(hub, hub.store) == {None}


def test_the_token_follows_a_renamed_model(user, hub):
    def rename(request, _):
        is_old = "owner/old" in request.path
        return Reply(307, {"Location": request.path.replace("owner/old", NAME)}) if is_old else None

    hub.tamper = rename
    user.fetch(name="owner/old", HF_TOKEN=TOKEN)
    assert tokens_seen(hub, hub.address) == {f"Bearer {TOKEN}"}


def test_another_server_cannot_choose_where_on_the_hub_the_token_goes(user, hub):
    hub.tamper = lambda request, _: (
        Reply(302, {"Location": hub.address + request.path}) if request.server == hub.store else None
    )
    user.fetch(HF_TOKEN=TOKEN)
    returned = [request for request in hub.requests if request.server == hub.address and request.downloads(WEIGHTS)]
    assert [request.authorization for request in returned] == [None]


@pytest.mark.parametrize(
    ("variable", "value"),
    [("HF_TOKEN", "hf_a\r\nX-Other: b"), ("HF_ENDPOINT", "no scheme"), ("HF_HUB_DOWNLOAD_TIMEOUT", "soon")],
)
def test_a_bad_variable_is_named(user, hub, variable, value):
    assert variable in user.refusal(**{variable: value})
    assert hub.requests == []


# ---- Names that could lead out of the folder


@pytest.mark.parametrize("name", ["../../../../../out.safetensors", "a/../../out.safetensors", "{}/out.safetensors"])
@pytest.mark.parametrize("source", ["index", "listing"])
def test_a_file_name_never_leads_out(user, hub, files, name, source):
    name = name.format(user.folder)
    index = {INDEX: json.dumps({"weight_map": {"lm_head.weight": name}}).encode()} if source == "index" else {}
    hub.publish({"config.json": files["config.json"], name: files[WEIGHTS], **index})
    assert ("not a file inside its folder" if index else "no .safetensors file") in user.refusal()
    assert list(user.folder.rglob("out.safetensors")) == []
    assert not any("out.safetensors" in request.path for request in hub.requests)


def test_a_commit_or_a_revision_never_leads_out(user, hub):
    assert "not the name of a branch" in user.refusal("--revision", "../../../../out")
    hub.tamper = lambda _, reply: reply.headers.update({"X-Repo-Commit": "../../../../out"})
    assert "cannot be the name of a folder" in user.refusal()
    assert list(user.folder.iterdir()) == []


def test_a_checksum_never_leads_out(user, hub, files):
    hub.tamper = lambda _, reply: reply.headers.update(dict.fromkeys(["ETag", "X-Linked-Etag"], '"../../../../out"'))
    user.fetch()
    assert list(user.folder.rglob("out*")) == []
    assert contents_of(user.snapshot()) == files


def test_a_redirect_cannot_read_a_local_file(user, hub, checkpoint):
    hub.tamper = on_weights(lambda _: Reply(302, {"Location": (checkpoint / WEIGHTS).as_uri()}))
    assert "does not follow" in user.refusal()


def test_a_loop_of_redirects(user, hub):
    hub.tamper = lambda request, _: Reply(302, {"Location": request.path})
    assert "redirects more than" in user.refusal()
