"""MTC-RCNN (Park, Weng, Man and Kitani, BMVC 2021), re-implemented from its description."""

from pointflow.models.mtc_rcnn.cascade import MtcRcnn

__all__ = ["MtcRcnn"]
