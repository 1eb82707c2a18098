"""Where the user's token goes, and where it does not."""

import pytest
from harness.hub import NAME, Reply, listening
from harness.hub_user import WEIGHTS

TOKEN = "hf_made_up_for_this_test"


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
