import numpy as np
import torch
from silero_vad import get_speech_timestamps, load_silero_vad


def load(speech):
    model, samples = load_silero_vad(onnx=True), torch.from_numpy(np.load(speech))

    def listen():
        spans = get_speech_timestamps(samples, model, min_silence_duration_ms=2000)
        return {"spans": spans, "probabilities": model.audio_forward(samples, 16000).numpy()}

    return listen
