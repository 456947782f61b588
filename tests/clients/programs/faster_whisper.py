import numpy as np
from faster_whisper.vad import get_speech_timestamps, get_vad_model


def load(speech):
    samples = np.load(speech)
    windows = samples[: len(samples) // 512 * 512]
    return lambda: {"spans": get_speech_timestamps(samples), "probabilities": get_vad_model()(windows.copy())}
