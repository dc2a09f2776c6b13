"""Settings of datasets in the COCO format."""

from pointflow.config.settings import Settings


class CocoSettings(Settings):
    pass
