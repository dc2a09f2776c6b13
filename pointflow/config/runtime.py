"""The `runtime` section of params.yaml."""

import os
import re
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from pointflow.config.experiments import Workers
from pointflow.config.settings import Settings
from pointflow.errors import InputError
from pointflow.storage import S3Path

_ADDRESS = re.compile(r"auto|local|([\w.-]+|\[[0-9a-fA-F:]+\]):\d{1,5}")
_NO_ADDRESS = (
    "give the head's HOST:PORT, such as 10.0.0.1:6379, or `auto`, and run pointflow on a node of "
    "the cluster. Ray Client's ray:// and the dashboard's http:// do not work."
)


class Runtime(Settings):
    """Where work runs and is recorded. No stage depends on these."""

    workers: Workers = "auto"
    address: str | None = None
    storage: str | None = Field(default=None, repr=False)
    tracking_uri: str | None = Field(default=None, repr=False)
    cpus_per_worker: PositiveInt | None = None
    gpus_per_worker: Annotated[float, Field(ge=0, le=1)] | None = None
    cache: str | None = None
    cache_gb: PositiveFloat = 100
    wait: NonNegativeInt = 0  # seconds
    restarts: NonNegativeInt = 3

    @property
    def cluster(self) -> str | None:
        """Its address, if work is to run on one."""
        address = self.address or os.environ.get("RAY_ADDRESS") or "local"
        if not _ADDRESS.fullmatch(address):
            raise InputError(f"RAY_ADDRESS: {_NO_ADDRESS}")
        return None if address == "local" else address

    @field_validator("address")
    @classmethod
    def _check_address(cls, address: str | None) -> str | None:
        if address and not _ADDRESS.fullmatch(address):
            raise ValueError(_NO_ADDRESS)
        return address

    @field_validator("storage")
    @classmethod
    def _check_storage(cls, storage: str | None) -> str | None:
        if storage and re.match(r"\w{2,}:/|.*://", storage):  # or `s3:/a` would be a folder
            S3Path.parse(storage)
        return storage
