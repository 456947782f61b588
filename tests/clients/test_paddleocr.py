import pytest

from tests.clients.catalog import CLIENTS
from tests.clients.harness import running

pytestmark = [pytest.mark.slow, pytest.mark.client]


@pytest.mark.parametrize("program", ["paddleocr3", "rapidocr_paddle"])
def test_a_client_reads_a_page_where_paddle_is_not_installed(program):
    [client] = [client for client in CLIENTS if client.program == program]
    with running(client, on_lite=True, without=["paddlepaddle"]) as ours:
        reply = ours(count=True)
    assert len(reply.calls) == client.models and client.expected(reply.result)
