from piper import PiperVoice, SynthesisConfig

TEXT = "The old lighthouse stood at the edge of the cliff. Ships that passed in the night were grateful."


def load(model):
    voice = PiperVoice.load(model)
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)  # each engine has its own random numbers
    return lambda: [chunk.audio_float_array for chunk in voice.synthesize(TEXT, without_noise)]
