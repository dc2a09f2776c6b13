"""Stratified Transformer (Lai, Liu, Jiang, Wang, Zhao, Liu, Qi and Jia, CVPR 2022)."""

from pointflow.models.stratified.network import StratifiedTransformer

__all__ = ["StratifiedTransformer"]
