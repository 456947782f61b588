import os

import numpy as np
from paddleocr import PaddleOCR


def load(page, models):
    engine = PaddleOCR(
        text_detection_model_name="PP-OCRv4_mobile_det",
        text_detection_model_dir=f"{models}/det",
        text_recognition_model_name="PP-OCRv4_mobile_rec",
        text_recognition_model_dir=f"{models}/rec",
        use_doc_orientation_classify=False,
        use_doc_unwarping=False,
        use_textline_orientation=False,
        # By default Paddle 3.3.1 raises NotImplementedError on these models. It keeps oneDNN with its older IR.
        engine="paddle_static",
        engine_config={"run_mode": "mkldnn", "enable_new_ir": False, "cpu_threads": os.cpu_count()},
    )

    def read():
        [found] = engine.predict(page)
        return {"text": found["rec_texts"], "boxes": found["rec_polys"], "scores": np.array(found["rec_scores"])}

    return read
