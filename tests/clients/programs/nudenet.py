from nudenet import NudeDetector


def load(photograph):
    detector = NudeDetector()
    return lambda: [detector.detect(photograph), *detector.detect_batch([photograph] * 3)]
