import pytest

from tests.clients.catalog import CLIENTS
from tests.clients.harness import running

pytestmark = [pytest.mark.slow, pytest.mark.client]


def test_paddleocr_3_reads_a_page_where_paddle_is_not_installed():
    [client] = [client for client in CLIENTS if client.program == "paddleocr3"]
    with running(client, on_lite=True, without=["paddlepaddle"]) as ours:
        reply = ours(count=True)
    assert len(reply.calls) == client.models and client.expected(reply.result)
