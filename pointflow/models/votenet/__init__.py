"""VoteNet (Qi, Litany, He and Guibas, ICCV 2019)."""

from pointflow.models.votenet.network import VoteNet

__all__ = ["VoteNet"]
