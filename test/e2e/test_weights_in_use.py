"""The CPU reads its weights in place, so it must notice when another program writes over them."""

import os
import shutil

import pytest
from harness.devices import CPU
from harness.server import COMPLETIONS, SHORT, serve


def overwrite(weights):
    other = weights.with_name("other")
    other.write_bytes(weights.read_bytes()[::-1])
    shutil.copyfile(other, weights)


def overwrite_keeping_the_time(weights):
    before = weights.stat()
    overwrite(weights)
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))


def cut_short(weights):
    os.truncate(weights, 100)


@pytest.mark.parametrize("change", [overwrite, overwrite_keeping_the_time, cut_short])
@pytest.mark.parametrize("first", ["request", "health"])
def test_a_server_names_weights_that_changed(artifact, change, first):
    with serve(artifact, status=1) as server:
        server.complete(**SHORT)
        change(artifact.path / "weights-0.bin")
        if first == "health":
            assert server.ask("/health").status == 503
        for _ in range(2):
            response = server.ask(COMPLETIONS, SHORT)
            assert response.status >= 500
            assert "weights-0.bin" in response.json["error"]["message"]
            assert server.ask("/health").status == 503


def test_a_server_goes_on_while_its_bytes_stay(artifact, checkpoint):
    with serve(artifact) as server:
        expected = server.complete(**SHORT, return_token_ids=True)
        (artifact.path / "weights-0.bin").touch()
        assert server.complete(**SHORT, return_token_ids=True) == expected
        CPU.compile(checkpoint / "config.json", artifact.path, "--random-weights", 1)
        assert server.complete(**SHORT, return_token_ids=True) == expected
        assert server.ask("/health").status == 200
