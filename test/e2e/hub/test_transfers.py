"""Downloads that break, stall, or run at once."""

import signal
import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import pytest
from harness.hub import Reply, checksum
from harness.hub_user import PATIENCE, WEIGHTS, on_weights, read_until
from harness.tools import contents_of

CUT = 100_000  # bytes into the weights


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
