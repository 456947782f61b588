import os

from rapidocr_paddle import RapidOCR


def load(page):
    engine = RapidOCR(cpu_math_library_num_threads=os.cpu_count())  # Paddle's default is one

    def read():
        boxes, text, scores = zip(*engine(page)[0])
        return {"text": text, "boxes": boxes, "scores": scores}

    return read
