"""Sequence networks: a transformer encoder and two recurrent ones."""

import paddle
import paddle.nn.functional as F
from layers import conv_bn
from paddle import nn


class Bert(nn.Layer):
    def __init__(self):
        super().__init__()
        self.word, self.place, self.kind = (
            nn.Embedding(100, 32, padding_idx=0),
            nn.Embedding(32, 32),
            nn.Embedding(2, 32),
        )
        self.norm, self.pool = nn.LayerNorm(32, epsilon=1e-12), nn.Linear(32, 32)
        self.layers = nn.LayerList([nn.TransformerEncoderLayer(32, 4, 64, activation="gelu") for _ in range(2)])

    def forward(self, input_ids, token_type_ids, attention_mask):
        ones = paddle.ones_like(input_ids)
        x = self.norm(self.word(input_ids) + self.place(paddle.cumsum(ones, axis=1) - ones) + self.kind(token_type_ids))
        bias = (1.0 - attention_mask.astype("float32")).unsqueeze([1, 2]) * -1e4
        for layer in self.layers:
            x = layer(x, bias)
        return x, paddle.tanh(self.pool(x[:, 0]))


class CRNN(nn.Layer):
    def __init__(self):
        super().__init__()
        self.cnn = nn.Sequential(
            conv_bn(3, 8), nn.MaxPool2D(2), conv_bn(8, 16, 3, (2, 1)), conv_bn(16, 24, 3, (2, 1)), nn.MaxPool2D(2)
        )
        self.lstm, self.head = nn.LSTM(24, 16, num_layers=2, direction="bidirect"), nn.Linear(32, 20)

    def forward(self, x):
        x, _ = self.lstm(self.cnn(x).squeeze(2).transpose([0, 2, 1]))
        return F.softmax(3 * self.head(x), axis=2)


class GRUTagger(nn.Layer):
    def __init__(self):
        super().__init__()
        self.word, self.gru, self.head = nn.Embedding(60, 16), nn.GRU(16, 20, 2, "bidirect"), nn.Linear(40, 7)

    def forward(self, ids, lengths):
        x, state = self.gru(8 * self.word(ids), sequence_length=lengths)
        return self.head(x), state
