"""A layer with the moments of its result, or with each group's maximum of it."""

from torch import Tensor

from pointflow.ops.fused.cuda.gradients import Above
from pointflow.ops.fused.cuda.layer import Layer, Spread
from pointflow.ops.fused.cuda.maxima import merged_maxima, new_maxima
from pointflow.ops.fused.cuda.summarising import measure
from pointflow.ops.fused.cuda.tiles import Tiling, as_source, floats
from pointflow.ops.fused.rows import Rows, RowsGradient, pull_of_moments


def project(rows: Rows, norm: Tensor, weight: Tensor) -> list[Tensor]:
    projected = Layer(rows, norm, weight).written_out(rows.values.dtype, padding=0.0)
    return [measure(Tiling(Rows(projected, rows.counts))), projected]


def project_backward(
    rows: Rows,
    norm: Tensor,
    weight: Tensor,
    outputs: list[Tensor],
    gradients: list[Tensor],
    moving: bool,
) -> tuple[RowsGradient, Tensor, Tensor]:
    result = as_source(Rows(outputs[1], rows.counts))
    pull = pull_of_moments(outputs[0], gradients[0], rows.counts)
    above = Above(len(weight), gradients[1].contiguous(), result, pull)
    return Layer(rows, norm, weight).backward(above, moving)


def project_max(rows: Rows, norm: Tensor, weight: Tensor, measured: bool) -> list[Tensor]:
    layer, (outputs, width) = Layer(rows, norm, weight), weight.shape
    maxima = new_maxima(layer.tiling, outputs)
    layer.maximise(maxima)
    if measured:
        # The mean comes first, so that no digits cancel in the covariance.
        mean = measure(layer.tiling, layer.norm)[0]
        covariance = layer.scatter_matrix(mean) / rows.counts.sum()
    else:
        mean, covariance = layer.norm.new_zeros(width), layer.norm.new_zeros(width, width)
    return [mean, covariance, *merged_maxima(maxima)]


def project_max_backward(
    rows: Rows,
    norm: Tensor,
    weight: Tensor,
    measured: bool,
    outputs: list[Tensor],
    gradients: list[Tensor],
    moving: bool,
) -> tuple[RowsGradient, Tensor, Tensor, None]:
    above = Above(len(weight), prizes=floats(gradients[2]), winners=outputs[3].contiguous())
    spread = None
    if measured:
        total, slopes = rows.counts.sum(), gradients[1] + gradients[1].T
        spread = Spread(*map(floats, (outputs[0], gradients[0] / total, slopes / total)))
    return *Layer(rows, norm, weight).backward(above, moving, spread), None
