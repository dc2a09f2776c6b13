"""Boxes in images, learnt as a set and scored as COCO does."""

from pointflow.tasks.detection2d.task import Detection2d

__all__ = ["Detection2d"]
