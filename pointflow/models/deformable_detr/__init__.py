"""Deformable DETR (Zhu et al., 2021), with box refinement and two stages as settings."""

from pointflow.models.deformable_detr.network import DeformableDetr, Predictions

__all__ = ["DeformableDetr", "Predictions"]
