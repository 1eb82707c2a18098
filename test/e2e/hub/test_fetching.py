"""What a name fetches, and what it does not."""

import pytest
from harness.hub import NAME, Reply
from harness.hub_user import INDEX, WEIGHTS, alter_in_place, with_config
from harness.models import V2_LITE
from harness.tools import COMPILE, contents_of, refuse, succeed


def test_a_name_gives_the_weights_of_its_folder(user, checkpoint, tmp_path):
    for model, output in ((NAME, "named"), (checkpoint, "local")):
        succeed(COMPILE, model, "--target", "cpu", "-o", tmp_path / output, env=user.env())
    assert (tmp_path / "named/weights-0.bin").read_bytes() == (tmp_path / "local/weights-0.bin").read_bytes()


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
