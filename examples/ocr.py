"""Read the text in an image with PaddleOCR's models.

    python examples/ocr.py page.png
    python examples/ocr.py page.png --det det_folder/ --rec rec_folder/ --alphabet keys.txt --target cuda

A model is a Paddle folder, an ONNX file, or a Hugging Face id. Needs the core's `image` and `hub` extras.
"""

import argparse
import math
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import lite_core as lite

LONGEST_SIDE = 1280  # larger images are scaled down for the detector
LINE_HEIGHT = 48
TEXT_THRESHOLD, BOX_THRESHOLD, READ_THRESHOLD = 0.3, 0.5, 0.5
UNCLIP_RATIO = 1.6  # the detector marks a line shrunk in proportion to area / perimeter, so boxes are grown again


def as_input(image: Image.Image) -> np.ndarray:
    """[1, 3, height, width], blue first, from -1 to 1."""
    return np.asarray(image, np.float32)[None, :, :, ::-1].transpose(0, 3, 1, 2) / 127.5 - 1


def regions(mask: np.ndarray) -> list[np.ndarray]:
    """The (x, y) of the pixels in each connected region, found by joining runs that touch the row above."""
    edges = np.argwhere(np.diff(mask, axis=1, prepend=False, append=False))
    runs = list(zip(edges[::2, 0].tolist(), edges[::2, 1].tolist(), edges[1::2, 1].tolist()))
    parents = list(range(len(runs)))

    def root(i: int) -> int:
        while parents[i] != i:
            parents[i] = parents[parents[i]]
            i = parents[i]
        return i

    rows: dict[int, list[int]] = {}
    for i, (y, start, end) in enumerate(runs):
        rows.setdefault(y, []).append(i)
        for above in rows.get(y - 1, ()):
            if runs[above][1] <= end and start <= runs[above][2]:
                parents[root(above)] = root(i)
    pixels: dict[int, list[np.ndarray]] = {}
    for i, (y, start, end) in enumerate(runs):
        pixels.setdefault(root(i), []).append(np.column_stack([np.arange(start, end), np.full(end - start, y)]))
    return [np.concatenate(parts) for parts in pixels.values()]


def grown_box(points: np.ndarray) -> np.ndarray:
    """The corners of the smallest slanted rectangle round the points, grown: anticlockwise from the top left."""
    angles = np.radians(np.arange(-45, 45, 0.5))
    frames = np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]]).transpose(2, 0, 1)
    row_starts = np.diff(points[:, 1], prepend=-1) != 0
    rotated = frames @ points[row_starts | np.roll(row_starts, -1)].T  # only the ends of rows can be on the outline
    best = np.ptp(rotated, axis=2).prod(1).argmin()
    low, high = rotated[best].min(1) - 0.5, rotated[best].max(1) + 0.5
    margin = UNCLIP_RATIO * (high - low).prod() / (2 * (high - low).sum())
    (left, top), (right, bottom) = low - margin, high + margin
    return np.array([(left, top), (left, bottom), (right, bottom), (right, top)]) @ frames[best]


def find_lines(detector: lite.Predictor, image: Image.Image) -> list[np.ndarray]:
    """A box for each line of text, in reading order."""
    zoom = min(1, LONGEST_SIDE / max(image.size))
    size = [max(32, round(side * zoom / 32) * 32) for side in image.size]
    heat = detector.run(as_input(image.resize((size[0], size[1]), Image.Resampling.BILINEAR)))[0][0, 0]
    found = [points for points in regions(heat > TEXT_THRESHOLD) if len(points) >= 10]
    boxes = [(grown_box(p) + 0.5) * image.size / size for p in found if heat[p[:, 1], p[:, 0]].mean() > BOX_THRESHOLD]
    lines: list[list[np.ndarray]] = []
    for box in sorted(boxes, key=lambda box: box[:, 1].mean()):
        if not lines or box[:, 1].mean() - lines[-1][0][:, 1].mean() > math.dist(box[0], box[1]) / 2:
            lines.append([])
        lines[-1].append(box)
    return [box for line in lines for box in sorted(line, key=lambda box: box[0, 0])]


def cut_out(image: Image.Image, box: np.ndarray) -> Image.Image:
    """The line, rotated upright, at the recogniser's height and its own width: Lite needs no padding to a fixed one."""
    size = max(1, round(math.dist(box[0], box[3]))), max(1, round(math.dist(box[0], box[1])))
    line = image.transform(
        size, Image.Transform.QUAD, box.ravel().tolist(), Image.Resampling.BICUBIC, fillcolor="white"
    )
    if line.height >= 1.5 * line.width:
        line = line.transpose(Image.Transpose.ROTATE_90)
    return line.resize((max(16, round(line.width * LINE_HEIGHT / line.height)), LINE_HEIGHT), Image.Resampling.BILINEAR)


def upright(classifier: lite.Predictor, line: Image.Image) -> Image.Image:
    x = as_input(line.resize((min(line.width, 192), LINE_HEIGHT), Image.Resampling.BILINEAR))
    [scores] = classifier.run(np.pad(x, [(0, 0), (0, 0), (0, 0), (0, 192 - x.shape[3])]))
    return line.transpose(Image.Transpose.ROTATE_180) if scores[0, 1] > 0.9 else line


def read_line(recogniser: lite.Predictor, line: Image.Image, alphabet: list[str]) -> tuple[str, float]:
    """Text and confidence, by greedy CTC decoding: class 0 is the blank, and a space follows the alphabet."""
    scores = recogniser.run(as_input(line))[0][0]
    if scores.shape[1] - len(alphabet) not in (1, 2):
        raise lite.InputError(
            f"the recogniser has {scores.shape[1]} classes, but the alphabet {len(alphabet)} characters"
        )
    best = scores.argmax(1)
    kept = (best != 0) & (np.diff(best, prepend=0) != 0)
    characters = ["", *alphabet, " "]
    return "".join(characters[i] for i in best[kept]).strip(), float(scores.max(1)[kept].mean()) if kept.any() else 0.0


def find_alphabet(file: Path | None, model: Path, recogniser: lite.Predictor) -> list[str]:
    """From the given file, the model's metadata, or the inference.yml that PaddleOCR 3 saves beside a model."""
    text = file.read_text(encoding="utf-8-sig") if file else recogniser.metadata.get("character")
    if text is not None:
        return text.removesuffix("\n").split("\n")
    settings = (model if model.is_dir() else model.parent) / "inference.yml"
    if not settings.exists():
        raise lite.InputError(f"{model} does not name its characters; give --alphabet, a file with one on each line")
    import yaml

    return list(map(str, yaml.safe_load(settings.read_text(encoding="utf-8"))["PostProcess"]["character_dict"]))


def local_path(model: str) -> Path:
    if Path(model).exists() or model.count("/") != 1 or model.endswith("/"):
        return Path(model)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(model))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("image", type=Path)
    parser.add_argument("--det", default="PaddlePaddle/PP-OCRv4_mobile_det", help="finds lines (default: %(default)s)")
    parser.add_argument("--rec", default="PaddlePaddle/PP-OCRv4_mobile_rec", help="reads them (default: %(default)s)")
    parser.add_argument("--cls", help="optional: turns lines that are upside down")
    parser.add_argument("--alphabet", type=Path, help="the recogniser's characters, if it does not name them itself")
    parser.add_argument("--target", default="cpu")
    options = parser.parse_args()

    image = ImageOps.exif_transpose(Image.open(options.image)).convert("RGBA")
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    context, rec_path = lite.Context(options.target), local_path(options.rec)
    detector, recogniser = (lite.load(path, target=context) for path in (local_path(options.det), rec_path))
    classifier = options.cls and lite.load(local_path(options.cls), target=context)
    alphabet = find_alphabet(options.alphabet, rec_path, recogniser)
    for box in find_lines(detector, image):
        line = cut_out(image, box)
        text, confidence = read_line(recogniser, upright(classifier, line) if classifier else line, alphabet)
        if confidence > READ_THRESHOLD:
            print(text)


if __name__ == "__main__":
    try:
        main()
    except (lite.LiteError, OSError) as error:
        sys.exit(f"error: {error}")
