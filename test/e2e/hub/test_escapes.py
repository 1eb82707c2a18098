"""Names and redirects that could lead out of the folder."""

import json

import pytest
from harness.hub import Reply
from harness.hub_user import INDEX, WEIGHTS, on_weights
from harness.tools import contents_of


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
