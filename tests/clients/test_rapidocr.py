import pytest

from tests.clients.rapidocr import read_text
from tests.rendering import LINES, page


@pytest.mark.slow
@pytest.mark.parametrize("format", ["paddle", "onnx"])
def test_unmodified_rapidocr_reads_the_same_text_as_on_its_own_engine(format):
    pytest.importorskip("cv2")
    ours, theirs = (read_text(page(), format, on_lite=on_lite)[0] for on_lite in (True, False))
    assert ours == theirs
    assert [line.replace(" ", "") for line in ours] == [line.replace(" ", "") for line in LINES]
