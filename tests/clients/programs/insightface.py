import pickle

import cv2
from insightface.app import FaceAnalysis


def load(folder, photograph):
    analysis = FaceAnalysis(folder, providers=["CPUExecutionProvider"])
    analysis.prepare(ctx_id=-1, det_thresh=0.95, det_size=(640, 640))
    recogniser = pickle.loads(pickle.dumps(analysis.models["recognition"]))  # as for a worker process
    image = cv2.imread(photograph)

    def analyse():
        boxes, landmarks = analysis.det_model.detect(image)
        crops = [image[top : top + 200, 120:320] for top in (0, 40, 80, 120)]
        return {"boxes": boxes, "landmarks": landmarks, "embeddings": recogniser.get_feat(crops)}

    return analyse
