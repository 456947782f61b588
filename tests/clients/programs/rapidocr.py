from rapidocr import RapidOCR


def load(page):
    engine = RapidOCR()

    def read():
        found = engine(page)
        return {"text": found.txts, "boxes": found.boxes, "scores": found.scores}

    return read
