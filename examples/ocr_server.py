"""An OCR service with FastAPI. Requests that arrive together share batches.

    python examples/ocr_server.py [--det MODEL --rec MODEL --target cuda]
    curl --data-binary @scan.pdf http://127.0.0.1:8000/ocr

Needs `fastapi`, `uvicorn` and lite-ocr.
"""

import argparse
import itertools

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool

import lite_core as lite
import lite_ocr

MOST_BYTES, MOST_PAGES = 50_000_000, 200


def make_app(ocr: lite_ocr.Ocr) -> FastAPI:
    app = FastAPI()

    def read(content: bytes) -> list[dict[str, object]]:
        return [page.to_dict() for page in itertools.islice(ocr.stream(content), MOST_PAGES + 1)]

    @app.post("/ocr")
    async def post(request: Request) -> list[dict[str, object]]:
        """The body is an image or a PDF. The answer has a record for each page."""
        content = bytearray()
        async for chunk in request.stream():
            content += chunk
            if len(content) > MOST_BYTES:
                raise HTTPException(413, f"a file may have {MOST_BYTES:,} bytes")
        try:
            pages = await run_in_threadpool(read, bytes(content))
        except (lite.InputError, lite.LimitError) as error:
            raise HTTPException(422, str(error)) from None
        if len(pages) > MOST_PAGES:
            raise HTTPException(413, f"a file may have {MOST_PAGES} pages")
        return pages

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("det", "rec", "target", "precision"):
        parser.add_argument(f"--{name}", default=argparse.SUPPRESS)
    parser.add_argument("--port", type=int, default=8000)
    options = vars(parser.parse_args())
    port = options.pop("port")
    reader = lite_ocr.Ocr(**options)
    reader.warm_up()
    uvicorn.run(make_app(reader), host="127.0.0.1", port=port)
