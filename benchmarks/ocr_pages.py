"""Seeded pages of text with their right answers, and the character error rate."""

from __future__ import annotations

import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

SIZE = 1240, 1754  # A4 at 150 dpi

_LATIN_FONTS = ["DejaVuSans.ttf", "DejaVuSerif.ttf", "DejaVuSansMono.ttf", "DejaVuSans-Bold.ttf", "wqy-microhei.ttc"]
_CHINESE_FONT = "wqy-microhei.ttc"
_ENGLISH = """the of and to in is for on with by as at from that this will be are not all each after before within
invoice payment office account balance delivery address customer contract order number total amount quarter annual
report meeting committee schedule approval shipping warehouse insurance policy letter agreement signature following
Monday Friday January October London Berlin Smith Miller Company Limited received attached please confirm quickly
necessary different business engineering village weather bridge kitchen yellow public journal example"""
_CHINESE = """我们 公司 合同 发票 付款 金额 日期 地址 电话 客户 订单 数量 产品 服务 会议 报告 年度 季度 项目 管理 技术
发展 经济 社会 教育 文化 历史 城市 交通 银行 账户 保险 医院 学校 学生 老师 问题 方法 结果 研究 数据 系统 网络 安全 质量
标准 生产 销售 市场 价格 北京 上海 今天 明天 已经 需要 可以 必须 按照 规定 完成 提供 确认 收到 通知 关于 以及 的 和 在
是"""


def _font(name: str | None, size: int) -> ImageFont.FreeTypeFont:
    try:
        return ImageFont.truetype(name, size) if name else ImageFont.load_default(size)
    except OSError:
        raise SystemExit(f"needs the font {name}: apt install fonts-dejavu-core fonts-wqy-microhei") from None


def _line(rng: random.Random, font: ImageFont.FreeTypeFont, width: float, is_chinese: bool) -> str:
    text, words = "", (_CHINESE if is_chinese else _ENGLISH).split()
    while True:
        word = rng.choice(words) if rng.random() > 0.08 else str(rng.randrange(10_000))
        longer = text + word if is_chinese or not text else f"{text}{',' * (rng.random() < 0.08)} {word}"
        if text and font.getlength(longer) > width:
            return text
        text = longer


def _drawn(lines: Sequence[str], font: ImageFont.FreeTypeFont, pitch: float, paper: str, ink: str) -> Image.Image:
    page = Image.new("RGB", SIZE, paper)
    for i, line in enumerate(lines):
        ImageDraw.Draw(page).text((110, (SIZE[1] + pitch * (2 * i - len(lines))) / 2), line, ink, font)
    return page


def write_dense_page(path: Path, seed: int) -> list[str]:
    """40 lines of English, which are about 900 wide at the recogniser's height. It needs no font of the system's."""
    rng, font = random.Random(seed), _font(None, 28)
    lines = [_line(rng, font, rng.uniform(560, 800), is_chinese=False) for _ in range(40)]
    _drawn(lines, font, 41, "white", "black").save(path, quality=90)
    return lines


def write_varied_page(path: Path, seed: int) -> list[str]:
    """12 lines, in Chinese on every third page, with a font, size, slant, blur and noise of their own."""
    rng, is_chinese = random.Random(seed), seed % 3 == 2
    size = round(16 * 3 ** rng.random())
    font = _font(_CHINESE_FONT if is_chinese else rng.choice([None, *_LATIN_FONTS]), size)
    lines = [_line(rng, font, rng.uniform(0.1, 1) * min(1000, 32 * size), is_chinese) for _ in range(12)]
    paper, ink = rng.choice(["white", "#f4efe2", "#dddddd"]), rng.choice(["black", "#404040", "#203070"])
    page = _drawn(lines, font, size * rng.uniform(1.3, 2), paper, ink)
    page = page.rotate(rng.choice([0, 1, 1, 4]) * rng.uniform(-1, 1), Image.Resampling.BICUBIC, fillcolor=paper)
    pixels = np.asarray(page.filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.9))), np.float32)
    pixels += np.random.default_rng(seed).standard_normal((*pixels.shape[:2], 1), np.float32) * rng.uniform(0, 14)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=rng.randrange(60, 95))
    return lines


def edit_distance(a: str, b: str) -> int:
    codes, columns = np.array(list(map(ord, b)), int), np.arange(len(b) + 1)
    row = columns
    for i, character in enumerate(a, 1):
        row = np.concatenate([[i], np.minimum(row[1:] + 1, row[:-1] + (codes != ord(character)))])
        row = np.minimum.accumulate(row - columns) + columns
    return int(row[-1])


def error_rate(right: Sequence[Sequence[str]], read: Sequence[Sequence[str]], space: str = " ") -> float:
    """In percent, over each page's lines in order. Every run of white space counts as one `space`."""
    pages = [[space.join(" ".join(lines).split()) for lines in pair] for pair in zip(right, read, strict=True)]
    return 100 * sum(edit_distance(*pair) for pair in pages) / sum(len(text) for text, _ in pages)
