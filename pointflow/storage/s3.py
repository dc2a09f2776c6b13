"""A place in an S3 bucket, with as much of `Path` as pointflow needs."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, BinaryIO, Self
from urllib.parse import parse_qsl, unquote

from pointflow.errors import InputError

_URI = re.compile(r"s3://(?:([^:@]*):(.*)@)?([^?@:]+)(?:\?([^@]*))?", re.IGNORECASE)
_OPTIONS = ("region", "endpoint_override", "scheme")
_KEYS = {
    "access_key": "AWS_ACCESS_KEY_ID",
    "secret_key": "AWS_SECRET_ACCESS_KEY",
    "session_token": "AWS_SESSION_TOKEN",
}

Options = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class S3Path:
    key: str  # with its bucket
    options: Options = field(repr=False)  # they hold the credentials, which workers thus get too

    @classmethod
    def parse(cls, uri: str) -> Self:
        """The ValueError never quotes `uri`, which may hold a secret."""
        if not (match := _URI.fullmatch(uri)):
            raise ValueError("give a folder, or s3://BUCKET/PREFIX.")
        access, secret, key, query = match.groups()
        options = dict(parse_qsl(query))
        if options.keys() - _OPTIONS:
            raise ValueError(f"the options after `?` may only be {', '.join(_OPTIONS)}.")
        if options.get("scheme", "https") not in ("http", "https"):
            raise ValueError("`scheme` is http or https.")
        if access:
            options |= {"access_key": unquote(access), "secret_key": unquote(secret)}
        elif os.environ.get(_KEYS["access_key"]) and os.environ.get(_KEYS["secret_key"]):
            options |= {key: os.environ[name] for key, name in _KEYS.items() if name in os.environ}
        return cls(key.strip("/"), tuple(options.items()))

    def __str__(self) -> str:
        return f"s3://{self.key}"

    def __truediv__(self, name: str) -> Self:
        return replace(self, key=f"{self.key}/{name}")

    def exists(self) -> bool:
        with self._service() as service:
            return service.get_file_info(self.key).is_file

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return file.read()

    @contextmanager
    def open(self, mode: str) -> Iterator[BinaryIO]:
        """What is written appears whole or not at all."""
        with self._service() as service:
            if mode == "rb":
                with service.open_input_stream(self.key, compression=None) as file:
                    yield file
                return
            # pyarrow cannot abandon an upload: closing it publishes whatever was written.
            partial = f"{self.key}.{uuid.uuid4().hex}.partial"
            try:
                with service.open_output_stream(partial, compression=None) as file:
                    yield file
                service.copy_file(partial, self.key)
            finally:
                with suppress(OSError):
                    service.delete_file(partial)

    def remove_folder(self) -> None:
        with self._service() as service:
            service.delete_dir(self.key)

    @contextmanager
    def _service(self) -> Iterator[Any]:
        try:
            yield _connect(self.options)
        except OSError as error:
            if "AWS Error" not in str(error):
                raise
            cause = str(error).partition("AWS Error ")[2].rstrip(".")
            raise InputError(
                f"Cannot use {self}: {cause}. Check runtime.storage, that its bucket exists and "
                "has room, and AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            ) from None


@cache
def _connect(options: Options) -> Any:
    # Or the SDK asks EC2's metadata address for a region and for credentials, on any machine.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    from pyarrow.fs import S3FileSystem

    settings: dict[str, Any] = dict(options)
    return S3FileSystem(connect_timeout=10, request_timeout=120, **settings)
