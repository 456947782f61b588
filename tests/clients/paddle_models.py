"""PP-OCRv4's Paddle files, as each version of PaddleOCR expects them."""

import json
import shutil

from tests import assets
from tests.clients.inputs import cached


def folders():
    return {name: assets.ocr_model(name) for name in ("det", "rec", "cls")}


@cached("paddlex-ocr")
def for_paddlex(path):
    """PaddleX reads the steps before and after a model from a YAML file beside it. JSON is YAML too."""
    decode = {"DecodeImage": {"channel_first": False, "img_mode": "BGR"}}
    detect = [{"DetResizeForTest": {"resize_long": 960}}, {"NormalizeImage": {"order": "hwc"}}, {"ToCHWImage": None}]
    alphabet = assets.ocr_alphabet().read_text(encoding="utf-8").splitlines()
    steps = {
        "det": (detect, {"name": "DBPostProcess"}),
        "rec": (
            [{"RecResizeImg": {"image_shape": [3, 48, 320]}}],
            {"name": "CTCLabelDecode", "character_dict": alphabet},
        ),
    }
    for name, (before, after) in steps.items():
        shutil.copytree(assets.ocr_model(name), path / name)
        settings = {
            "Global": {"model_name": f"PP-OCRv4_mobile_{name}"},
            "PreProcess": {"transform_ops": [decode, *before]},
            "PostProcess": after,
        }
        (path / name / "inference.yml").write_text(json.dumps(settings, ensure_ascii=False), encoding="utf-8")
