"""Settings of VoteNet and MTC-RCNN."""

from pointflow.config.settings import Settings


class VoteNetSettings(Settings):
    pass


class MtcRcnnSettings(Settings):
    pass
