"""Point Transformer V3 (Wu et al., 2024): attention within runs of a space-filling curve."""

from pointflow.models.point_transformer_v3.network import (
    PointTransformerV3,
    PointTransformerV3Segmenter,
)

__all__ = ["PointTransformerV3", "PointTransformerV3Segmenter"]
