"""RapidOCR on ONNX Runtime, run by `benchmarks.ocr` in an environment of its own. It answers each path in JSON."""

import json
import sys
import time

import cv2
from rapidocr import RapidOCR

threads, det, rec, cls = sys.argv[1:]
cv2.setNumThreads(int(threads))
settings = {"Det.model_path": det, "Rec.model_path": rec, "Cls.model_path": cls, "Global.log_level": "error"}
engine = RapidOCR(params=settings | {"EngineConfig.onnxruntime.intra_op_num_threads": int(threads)})
for path in sys.stdin:
    wall, cpu = time.perf_counter(), time.process_time()
    lines = engine(path.rstrip("\n")).txts or ()
    print(json.dumps([lines, time.perf_counter() - wall, time.process_time() - cpu]), flush=True)
