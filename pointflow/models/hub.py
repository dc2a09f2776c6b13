"""Files from the Hugging Face hub, or from a folder in its layout."""

import re
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

from pointflow.config.deformable_detr import CONFIG, WEIGHTS
from pointflow.errors import InputError

_RESAVE = "Save the model with transformers' `save_pretrained`. Pickled weights are never read."


def checkpoint_file(checkpoint: str, name: str) -> Path:
    """A folder of that name comes before the hub."""
    folder = Path(checkpoint).expanduser()
    if folder.is_file():
        raise InputError(
            f"{checkpoint} is a file. Set model.checkpoint to a folder with {CONFIG} and {WEIGHTS}."
        )
    if not folder.is_dir():
        if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", checkpoint):  # no hub name looks so
            raise InputError(f"There is no folder {folder.absolute()}. Correct model.checkpoint.")
        mend = f"There is no folder {folder.absolute()} either, which model.checkpoint may name."
        return download(checkpoint, name, mend)
    if not (folder / name).is_file():
        raise InputError(f"{folder} has no {name}. {_RESAVE}")
    return folder / name


def download(repository: str, name: str, mend: str) -> Path:
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name))
    except Exception as error:  # the client's errors, its transport's and the disk's share no base
        if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
            raise InputError(f"{repository} on the hub has no {name}. {_RESAVE}") from None
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"Cannot download {name} of {repository} from the Hugging Face hub: {cause}. "
            f"Check the name and the connection, and HF_TOKEN if it is private. {mend}"
        ) from None
