"""The packages that the tests and the benchmark run."""

from tests.clients import inputs
from tests.clients.harness import Client
from tests.rendering import LINES


def _reads_the_page(result):
    return [line.replace(" ", "") for line in result["text"]] == [line.replace(" ", "") for line in LINES]


CLIENTS = [
    Client(
        "rapidocr",
        "rapidocr",
        "onnx",
        "PP-OCRv6 reads a page of 4 lines",
        lambda: {"page": inputs.page()},
        models=3,
        expected=_reads_the_page,
    ),
]
