"""Other projects' packages give the same results under a stand-in as on their own engines."""

import pytest

from tests.clients.catalog import CLIENTS
from tests.clients.harness import check, running

pytestmark = [pytest.mark.slow, pytest.mark.client]


@pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.program)
def test_an_unmodified_client_gives_the_same_results_as_on_its_own_engine(client):
    with running(client, on_lite=False) as theirs, running(client, on_lite=True) as ours:
        expected = theirs()
        for _ in range(2):  # the second call replays what the first recorded
            check(client, ours(count=True), expected)


@pytest.mark.parametrize("client", [c for c in CLIENTS if c.environment == "onnx"], ids=lambda client: client.program)
def test_a_client_needs_no_real_onnx_runtime(client):
    with running(client, on_lite=False) as theirs, running(client, on_lite=True, without=["onnxruntime"]) as ours:
        check(client, ours(count=True), theirs())
