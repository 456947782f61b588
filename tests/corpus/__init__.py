"""Small models written by Paddle, with inputs and Paddle's outputs. README.md says what each one exercises."""

from pathlib import Path

import attrs
import numpy as np

import lite_core as lite

MODELS = Path(__file__).parent / "models"
NAMES = sorted(folder.name for folder in MODELS.iterdir())


@attrs.frozen
class Case:
    """One call of a model: its inputs, and the outputs that Paddle gave."""

    inputs: dict  # name: array, or Tensor if it has LoD
    outputs: list
    output_lods: dict  # position: levels, for the outputs whose LoD is known
    tolerance: float

    @classmethod
    def from_arrays(cls, arrays, tolerance=1e-4):
        """Gather a case from arrays keyed as README.md describes."""

        def levels(prefix):
            return [arrays[key].tolist() for key in sorted(arrays) if key.rpartition(":")[0] == prefix]

        inputs = {key[3:]: arrays[key] for key in arrays if key.startswith("in:")}
        for name, array in inputs.items():
            if lod := levels(f"lod:{name}"):
                inputs[name] = lite.Tensor.from_numpy(array, lod=lod)
        outputs = [arrays[f"out:{i}"] for i in range(sum(key.startswith("out:") for key in arrays))]
        lods = {i: lod for i in range(len(outputs)) if (lod := levels(f"outlod:{i}"))}
        return cls(inputs, outputs, lods, tolerance)

    def check(self, predictor):
        """Run the case, and assert that the shapes, types, values and LoD are Paddle's."""
        results = predictor.run_tensors(self.inputs)
        assert len(results) == len(self.outputs)
        for i, (result, want) in enumerate(zip(results, self.outputs)):
            assert_close(result.numpy(), want, self.tolerance, f"output {i}")
            if i in self.output_lods:
                assert [list(level) for level in result.lod] == self.output_lods[i], f"LoD of output {i}"


def assert_close(got, want, tolerance=1e-4, label="output"):
    """Integers must be equal, and floats within `tolerance` of the largest expected magnitude."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype), (
        f"{label} is {got.dtype}{list(got.shape)}, expected {want.dtype}{list(want.shape)}"
    )
    if want.dtype.kind == "f":
        largest = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * largest + 1e-6, err_msg=label)
    else:
        np.testing.assert_array_equal(got, want, err_msg=label)


def path(name):
    """The folder of a model, such as "resnet_pir"."""
    return MODELS / name


def cases(name):
    """A model's two cases. The second has other sizes than the first."""
    # One value that rounds the other way moves a whole quantisation step.
    return cases_in(path(name), tolerance=2e-2 if name.startswith("int8") else 1e-4)


def cases_in(folder, tolerance=1e-4):
    return [Case.from_arrays(dict(np.load(folder / file)), tolerance) for file in ("case.npz", "case2.npz")]
