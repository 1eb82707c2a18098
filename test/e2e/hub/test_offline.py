"""Without the hub."""

import pytest
from harness.hub import NAME, Reply
from harness.hub_user import WEIGHTS, alter_in_place, on_weights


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
