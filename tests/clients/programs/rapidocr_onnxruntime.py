from rapidocr_onnxruntime import RapidOCR


def load(page):
    engine = RapidOCR()

    def read():
        boxes, text, scores = zip(*engine(page)[0])
        return {"text": text, "boxes": boxes, "scores": scores}

    return read
