"""The files that the clients' programs are given, made once in the tests' cache."""

import functools
import os
import shutil
import subprocess

import numpy as np
import scipy.io.wavfile
import scipy.signal
from PIL import Image, ImageDraw, ImageFont

from tests import assets, rendering
from tests.clients import environments, face_models
from tests.clients.environments import locked
from tests.clients.harness import VARIABLES

CELLS = [["Item", "Count", "Price"], ["Apples", "12", "3.50"], ["Pears", "7", "2.25"], ["Plums", "30", "9.75"]]
SENTENCES = [
    "The old lighthouse stood at the edge of the cliff.",
    "Every evening its keeper climbed the stairs and lit the lamp.",
    "Ships that passed in the night were grateful.",
]
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_TOKENIZER = ("config.json", "tokenizer.json", "tokenizer_config.json")


def cached(name):
    """Turns a function that writes to a path into one that returns the file or folder, made on first use."""

    def decorate(write):
        @functools.wraps(write)
        def get():
            path = assets.CACHE / "clients" / name
            with locked(path):
                if not path.exists():
                    unfinished = path.with_name(f"unfinished-{name}")
                    shutil.rmtree(unfinished, ignore_errors=True)
                    write(unfinished)
                    unfinished.rename(path)
            return path

        return get

    return decorate


@cached("page.png")
def page(path):
    rendering.page().save(path)


@cached("table.png")
def table(path):
    image = Image.new("RGB", (500, 260), "white")
    draw = ImageDraw.Draw(image)
    for (row, column), text in np.ndenumerate(CELLS):
        left, top = 10 + 160 * column, 10 + 60 * row
        draw.rectangle((left, top, left + 160, top + 60), outline="black", width=2)
        draw.text((left + 80, top + 30), str(text), "black", ImageFont.load_default(24), anchor="mm")
    image.save(path)


def portrait():
    """A photograph from scikit-image's wheel."""
    return next(environments.python("onnx").parents[1].glob("lib/*/site-packages/skimage/data/astronaut.png"))


@cached("faces")
def face_networks(folder):
    folder.mkdir()
    face_models.save_detector(folder / "detector.onnx")
    face_models.save_recogniser(folder / "recogniser.onnx")


def _link_from_hub(folder, repository, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(assets.hub_file(repository, name))


@cached("minilm")
def minilm(folder):
    """A sentence-transformers folder. Its ONNX file is also where fastembed looks."""
    settings = ("1_Pooling/config.json", "modules.json", "sentence_bert_config.json", "special_tokens_map.json")
    _link_from_hub(folder, "sentence-transformers/all-MiniLM-L6-v2", *_TOKENIZER, *settings)
    (folder / "model.onnx").symlink_to(assets.minilm())


def run_module(environment, *arguments, **options):
    command = [environments.python(environment), "-W", "ignore", "-m", *arguments]
    subprocess.run(command, env=os.environ | VARIABLES, check=True, **options)


@cached("distilgpt2")
def distilgpt2(folder):
    """As Optimum exports it, with a cache."""
    original = folder / "original"
    names = ("generation_config.json", "merges.txt", "model.safetensors", "vocab.json")
    _link_from_hub(original, "distilbert/distilgpt2", *_TOKENIZER, *names)
    task = ("--task", "text-generation-with-past", "--library-name", "transformers")
    run_module("torch", "optimum.commands.optimum_cli", "export", "onnx", "--model", original, *task, folder)


def voice():
    """Piper finds the voice's settings beside it."""
    assets.hub_file("rhasspy/piper-voices", f"{_VOICE}.json")
    return assets.hub_file("rhasspy/piper-voices", _VOICE)


@cached("speech.npy")
def speech(path):
    """Three sentences with pauses between them, as floats at 16 kHz. Piper speaks them on ONNX Runtime."""
    wave = path.with_suffix(".wav")
    plain = ("--noise-scale", "0", "--noise-w-scale", "0", "--sentence-silence", "3")
    run_module("onnx", "piper", "--model", voice(), "--output-file", wave, *plain, input=" ".join(SENTENCES).encode())
    rate, samples = scipy.io.wavfile.read(wave)
    wave.unlink()
    np.save(path, scipy.signal.resample_poly(samples / 2**15, 16000, rate).astype(np.float32))


@cached("texts.txt")
def texts(path):
    """64 lines of one to six sentences."""
    rng, sentences = np.random.default_rng(0), [*SENTENCES, *rendering.LINES]
    path.write_text("\n".join(" ".join(rng.choice(sentences, rng.integers(1, 7))) for _ in range(64)))
