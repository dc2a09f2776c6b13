"""Where work runs and is recorded."""

from pydantic import field_validator

from pointflow.config.experiments import Workers
from pointflow.config.settings import Settings


class Runtime(Settings):
    """Where work runs and is recorded. No stage depends on these."""

    workers: Workers = "auto"
    address: str | None = None
    storage: str | None = None
    tracking_uri: str | None = None

    @field_validator("address", "storage")
    @classmethod
    def _one_machine_only(cls, value: str | None) -> None:
        if value is not None:
            raise ValueError("this version runs on one machine only. Set it to null.")
