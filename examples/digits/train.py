"""Train the digit classifier, and write `model/` and `sample.png` beside this script.

    pip install paddlepaddle==3.3.1 scikit-learn pillow
    python train.py

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak
(UCI Machine Learning Repository, CC BY 4.0): 1,797 images of 8x8 pixels, light on dark.
"""

from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

HERE = Path(__file__).parent
EPOCHS, BATCH_SIZE = 20, 32
SAMPLE_DIGIT = 7


class Classifier(nn.Layer):
    """Takes grey images [n, 1, 8, 8] scaled to 0..1, and gives the probabilities of the ten digits."""

    def __init__(self):
        super().__init__()
        self.logits = nn.Sequential(
            nn.Conv2D(1, 16, 3, padding=1, bias_attr=False),
            nn.BatchNorm2D(16),
            nn.ReLU(),
            nn.Conv2D(16, 16, 3, padding=1, bias_attr=False),
            nn.BatchNorm2D(16),
            nn.ReLU(),
            nn.MaxPool2D(2),
            nn.Flatten(),
            nn.Linear(16 * 4 * 4, 10),
        )

    def forward(self, image):
        return nn.functional.softmax(self.logits(image))


def train(net, images, labels):
    rng = np.random.default_rng(0)
    optimizer = paddle.optimizer.Adam(2e-3, parameters=net.parameters())
    for _ in range(EPOCHS):
        for batch in np.array_split(rng.permutation(len(images)), len(images) // BATCH_SIZE):
            logits = net.logits(paddle.to_tensor(images[batch]))
            nn.functional.cross_entropy(logits, paddle.to_tensor(labels[batch])).backward()
            optimizer.step()
            optimizer.clear_grad()


def main():
    paddle.seed(0)
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype("float32")
    train_images, test_images, train_labels, test_labels = train_test_split(images, digits.target, random_state=0)

    net = Classifier()
    train(net, train_images, train_labels)
    net.eval()
    guesses = net(paddle.to_tensor(test_images)).numpy().argmax(axis=1)
    print(f"{(guesses == test_labels).sum()} of {len(test_labels)} held-out digits are right")

    image = paddle.static.InputSpec([None, 1, 8, 8], "float32", "image")
    paddle.jit.save(net, str(HERE / "model" / "inference"), input_spec=[image])
    (HERE / "model" / "inference.pdiparams.info").unlink(missing_ok=True)
    sample = test_images[test_labels == SAMPLE_DIGIT][0, 0]
    Image.fromarray(np.round(sample * 255).astype("uint8")).save(HERE / "sample.png")


if __name__ == "__main__":
    main()
