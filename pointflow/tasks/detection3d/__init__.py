"""Oriented boxes around the objects of a scene."""

from pointflow.tasks.detection3d.task import Detection3d

__all__ = ["Detection3d"]
