"""Time unmodified RapidOCR end to end, on Lite and on its own engine: python -m benchmarks.clients"""

import statistics

from tests.clients.rapidocr import read_text
from tests.rendering import LINES, page

ROUNDS, RUNS = 3, 4


def main() -> None:
    image = page([f"{line} {'again ' * i}" for i in range(3) for line in LINES], (960, 736))
    print("| client | own engine, ms | Lite, ms | ratio |\n| --- | --- | --- | --- |")
    for format, client in (("paddle", "rapidocr_paddle"), ("onnx", "rapidocr_onnxruntime")):
        pairs = []
        for _ in range(ROUNDS):
            (their_text, theirs), (text, ours) = (
                read_text(image, format, on_lite=on, runs=RUNS) for on in (False, True)
            )
            assert text == their_text
            pairs.append((statistics.median(theirs[1:]), statistics.median(ours[1:])))
        own, lite = (1e3 * statistics.median(side) for side in zip(*pairs))
        print(f"| `{client}` | {own:.0f} | {lite:.0f} | {statistics.median(a / b for a, b in pairs):.2f}x |")


if __name__ == "__main__":
    main()
