"""examples/ocr_server.py, over the loopback interface."""

import http.client
import io
import json
import runpy
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.graphs import ROOT
from tests.ocr import toys


@pytest.mark.slow
def test_requests_at_once_get_their_own_pages(toy):
    import uvicorn

    def post(content):
        connection = http.client.HTTPConnection(*listener.getsockname(), timeout=60)
        connection.request("POST", "/ocr", content)
        with connection.getresponse() as response:
            return response.status, json.load(response)

    def read(word):
        toys.page(word).save(file := io.BytesIO(), "TIFF", save_all=True, append_images=[toys.page("b")])
        return [page["lines"][0]["text"] for page in post(file.getvalue())[1]]

    app = runpy.run_path(str(ROOT / "examples" / "ocr_server.py"))["make_app"](toy)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(4) as pool:
        (serving := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            assert list(pool.map(read, words := ["a", "bc", "cab", "ba"])) == [[word, "b"] for word in words]
            status, answer = post(b"not an image")
            assert status == 422 and "neither a PDF nor an image" in answer["detail"]
        finally:
            server.should_exit = True
            serving.join()
