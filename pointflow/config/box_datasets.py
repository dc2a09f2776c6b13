"""Settings of the datasets with 3D boxes."""

from pointflow.config.settings import Settings


class SunRgbdSettings(Settings):
    pass


class ScanNetBoxSettings(Settings):
    pass
