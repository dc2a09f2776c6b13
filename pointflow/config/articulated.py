"""Settings of the McGill and SHREC2015 datasets."""

from pointflow.config.settings import Settings


class McGillSettings(Settings):
    pass


class Shrec2015Settings(Settings):
    pass
