"""The core's ops. Readers lower a framework's operators to these; backends write kernels for them."""

from lite_core.ops.arrays import (
    ArrayLengthParam,
    ArrayToTensorParam,
    CreateArrayParam,
    ReadFromArrayParam,
    SpliceArrayParam,
    TensorToArrayParam,
    WriteToArrayParam,
)
from lite_core.ops.buffers import ReserveParam, WriteSliceParam
from lite_core.ops.detection import BoundedNonzeroParam, GreedyNmsParam, MatrixNmsParam
from lite_core.ops.elementwise import CastParam, ClipParam, ElementwiseParam, UnaryParam, WhereParam
from lite_core.ops.indexing import (
    GatherNdParam,
    GatherParam,
    NonzeroParam,
    PutAlongAxisParam,
    ScatterNdParam,
    TakeAlongAxisParam,
)
from lite_core.ops.linear import AttentionParam, FcParam, MatmulParam
from lite_core.ops.movement import (
    ConcatParam,
    ExpandParam,
    IoCopyParam,
    PadParam,
    ReshapeParam,
    SliceParam,
    TransposeParam,
)
from lite_core.ops.param import Param, resolve_axis
from lite_core.ops.quantisation import (
    BlockFormat,
    DequantiseBlocksParam,
    DequantiseParam,
    QuantisationRangeParam,
    QuantisedConvParam,
    QuantisedFcParam,
    QuantiseParam,
)
from lite_core.ops.quantised_attention import FakeQuantisation, QuantisedAttentionParam
from lite_core.ops.recurrent import QuantisedLstmParam, RecurrentParam, SearchGrnnParam
from lite_core.ops.reduction import ArgReduceParam, CumsumParam, LayerNormParam, ReduceParam, SoftmaxParam, TopKParam
from lite_core.ops.resize import ResizeAxis, ResizeParam, cubic_weight
from lite_core.ops.sampling import DeformConvParam, GridSampleParam, RoiAlignParam
from lite_core.ops.sizes import RangeParam, ReadSizesParam, SizesParam
from lite_core.ops.windows import AdaptivePoolParam, ConvParam, ConvTransposeParam, PoolParam, SpatialParam

__all__ = [
    "AdaptivePoolParam",
    "ArgReduceParam",
    "ArrayLengthParam",
    "ArrayToTensorParam",
    "AttentionParam",
    "BlockFormat",
    "BoundedNonzeroParam",
    "CastParam",
    "ClipParam",
    "ConcatParam",
    "ConvParam",
    "ConvTransposeParam",
    "CreateArrayParam",
    "CumsumParam",
    "DeformConvParam",
    "DequantiseBlocksParam",
    "DequantiseParam",
    "ElementwiseParam",
    "ExpandParam",
    "FakeQuantisation",
    "FcParam",
    "GatherNdParam",
    "GatherParam",
    "GreedyNmsParam",
    "GridSampleParam",
    "IoCopyParam",
    "LayerNormParam",
    "MatmulParam",
    "MatrixNmsParam",
    "NonzeroParam",
    "PadParam",
    "Param",
    "PoolParam",
    "PutAlongAxisParam",
    "QuantisationRangeParam",
    "QuantiseParam",
    "QuantisedAttentionParam",
    "QuantisedConvParam",
    "QuantisedFcParam",
    "QuantisedLstmParam",
    "RangeParam",
    "ReadFromArrayParam",
    "ReadSizesParam",
    "RecurrentParam",
    "ReduceParam",
    "ReserveParam",
    "ReshapeParam",
    "ResizeAxis",
    "ResizeParam",
    "RoiAlignParam",
    "ScatterNdParam",
    "SearchGrnnParam",
    "SizesParam",
    "SliceParam",
    "SoftmaxParam",
    "SpatialParam",
    "SpliceArrayParam",
    "TakeAlongAxisParam",
    "TensorToArrayParam",
    "TopKParam",
    "TransposeParam",
    "UnaryParam",
    "WhereParam",
    "WriteSliceParam",
    "WriteToArrayParam",
    "cubic_weight",
    "resolve_axis",
]
