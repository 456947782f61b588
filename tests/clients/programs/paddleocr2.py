import os

import numpy as np
from paddleocr import PaddleOCR


def load(page, det, rec, cls):
    threads = {"enable_mkldnn": True, "cpu_threads": os.cpu_count()}  # without oneDNN it leaves Paddle at one thread
    engine = PaddleOCR(
        det_model_dir=det, rec_model_dir=rec, cls_model_dir=cls, use_angle_cls=True, show_log=False, **threads
    )

    def read():
        [lines] = engine.ocr(page)
        boxes, readings = zip(*lines)
        text, scores = zip(*readings)
        return {"text": text, "boxes": np.array(boxes), "scores": np.array(scores)}

    return read
