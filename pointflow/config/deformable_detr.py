"""Settings of Deformable DETR."""

from pointflow.config.settings import Settings


class DeformableDetrSettings(Settings):
    pass
