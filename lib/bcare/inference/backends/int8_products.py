"""A linear layer's product in int8, through ONNX Runtime: twice as fast as float32 on a CPU."""

from collections.abc import Callable

import onnxruntime
import torch
from onnx import numpy_helper, parser
from torch import Tensor, nn

# Each token has its own scale, so that a text's result does not depend on the rest of its batch.
_GRAPH = """
<ir_version: 9, opset_import: ["" : 18, "com.microsoft" : 1]>
product (float[tokens, width] x) => (float[tokens, outputs] y)
<int64[1] last = {1}, float step = {0.007874016}, float tiny = {1e-12}, uint8 zero = {128}>
{
    centred = Sub(x, mean)
    tame = Mul(centred, is_tame)
    size = Abs(tame)
    most = ReduceMax(size, last)
    scale = Max(most, tiny)
    unit = Div(tame, scale)
    whole = QuantizeLinear(unit, step, zero)
    sums = com.microsoft.MatMulIntegerToFloat(whole, weight, step, steps, zero)
    scaled = Mul(sums, scale)
    outliers = Gather<axis = 1>(centred, wild)
    exact = Gemm(outliers, wild_weight, bias)
    y = Add(scaled, exact)
}
"""
# With weights of seven bits, AVX2's sums of two products cannot overflow.
_LARGEST = 63
_WILD = 16


def through_int8(layer: nn.Linear, sample: Tensor) -> Callable[[Tensor], Tensor]:
    """The layer's product, on one thread. `sample` holds some of its inputs, one per row.

    A few of DeBERTa's inputs are a hundred times the rest, and would leave those no digits. So
    the inputs' means, and the inputs that stray furthest from them, stay in float32.
    """
    weight, mean = layer.weight.detach().T, sample.mean(dim=0)
    wild = (sample - mean).abs().amax(dim=0).topk(_WILD).indices
    is_tame = torch.ones(len(mean)).index_fill(0, wild, 0)
    tame = weight * is_tame[:, None]
    steps = tame.abs().amax(dim=0).clamp(min=1e-12) / _LARGEST
    constants = {
        "mean": mean,
        "is_tame": is_tame,
        "weight": (tame / steps).round().to(torch.int8),
        "steps": steps,
        "wild": wild,
        "wild_weight": weight[wild],
        "bias": layer.bias.detach() + mean @ weight,
    }
    model = parser.parse_model(_GRAPH)
    model.graph.initializer.extend(
        numpy_helper.from_array(values.numpy(), name) for name, values in constants.items()
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )

    def forward(inputs: Tensor) -> Tensor:
        (outputs,) = session.run(None, {"x": inputs.flatten(end_dim=-2).numpy()})
        return torch.from_numpy(outputs).unflatten(0, inputs.shape[:-1])

    return forward
