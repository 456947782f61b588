"""The detectors' inputs. The exporters' environments import this too, so it needs only NumPy."""

import numpy as np

SIZES = {
    "ssdlite": (320, 320),
    "faster-rcnn": (320, 416),
    "mask-rcnn": (320, 416),
    "yolo-nms": (640, 640),
    "rt-detr": (320, 320),
    "ppyoloe": (416, 416),
}


def picture(height: int, width: int, seed: int = 0) -> np.ndarray:
    """Coloured rectangles under some noise: float32 [1, 3, height, width], from 0 to 1."""
    rng = np.random.default_rng(seed)
    image = np.full((1, 3, height, width), 0.4, np.float32)
    for top, left, rows, columns in (rng.random((200, 4)) * [height, width, height / 4, width / 4]).astype(int):
        image[0, :, top : top + rows, left : left + columns] = rng.random((3, 1, 1)) * 0.8
    return image + rng.random(image.shape, np.float32) * 0.2
