"""Networks with loops, branches and tensor arrays."""

import paddle
import paddle.nn.functional as F
from paddle import nn


class Decoder(nn.Layer):
    """Greedy decoding for a fed number of steps; the state history lives in a tensor array."""

    def __init__(self):
        super().__init__()
        self.word, self.cell, self.head = nn.Embedding(12, 8), nn.GRUCell(24, 16), nn.Linear(16, 12)

    def forward(self, memory, steps):
        i = paddle.zeros([1], "int64")
        token = paddle.zeros([paddle.shape(memory)[0]], "int64")
        states = paddle.tensor.array_write(memory.mean(1), i)
        logits = paddle.tensor.create_array("float32")

        def body(i, token, states, logits):
            state = paddle.tensor.array_read(states, i)
            context = paddle.matmul(F.softmax(paddle.matmul(state.unsqueeze(1), memory, transpose_y=True)), memory)
            state, _ = self.cell(paddle.concat([4 * self.word(token), context.squeeze(1)], 1), state)
            step = self.head(state)
            paddle.tensor.array_write(step, i, logits)
            paddle.tensor.array_write(state, i + 1, states)
            return [i + 1, step.argmax(1), states, logits]

        _, token, states, logits = paddle.static.nn.while_loop(
            lambda i, *_: i < steps, body, [i, token, states, logits]
        )
        stacked, _ = paddle.tensor.manipulation.tensor_array_to_tensor(logits, axis=1, use_stack=True)
        return stacked, token, paddle.tensor.array_length(states) if not paddle.in_dynamic_mode() else steps + 1


class EarlyExit(nn.Layer):
    """A Python loop with a data-dependent break and slice assignment, as in table and formula recognisers."""

    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(8, 8)

    def forward(self, x, budget):
        trace, spent = paddle.zeros([paddle.shape(x)[0], 12, 8]), paddle.zeros([1])
        for i in range(paddle.full([], 12, "int64")):
            x = paddle.tanh(2 * self.cell(x))
            trace[:, i, :] = x
            spent = spent + x.abs().mean()
            if spent > budget:
                break
        return trace, spent


class Branch(nn.Layer):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.head = nn.Linear(8, 6), nn.Linear(8, 6), nn.Linear(6, 4)

    def forward(self, x, gate):
        if gate.sum() > 0:
            y = F.relu(self.a(x))
        else:
            y = self.b(x)
            if gate.min() < -5:  # noqa: SIM108 (the statement is what Paddle exports as a branch)
                y = y * y
            else:
                y = paddle.tanh(y)
        return self.head(y), y.mean()
