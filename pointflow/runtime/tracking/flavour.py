"""The file that makes a model folder an MLflow pyfunc model, with nothing pickled."""

from pathlib import Path

from mlflow.models import Model, ModelSignature
from mlflow.pyfunc import add_to_model
from mlflow.types.schema import AnyType, ColSpec, Schema

from pointflow.records import ModelCard
from pointflow.runtime.tracking.payloads import FORMS

# Logged models name it, so it cannot move.
_LOADER = "pointflow.runtime.tracking.pyfunc"


def write_flavour(folder: Path, card: ModelCard, run_id: str, model_id: str) -> None:
    """Writes MLmodel. It names no environment, so MLflow never installs a package by our name."""
    keys = FORMS[card.settings["task"]].model_fields
    inputs = Schema([ColSpec(AnyType(), key, required=False) for key in keys])
    model = Model.from_dict(
        {
            "run_id": run_id,
            "model_id": model_id,
            "signature": ModelSignature(inputs, Schema([ColSpec(AnyType())])).to_dict(),
            # MLflow then passes a request on as it came, and not as a table.
            "is_signature_from_type_hint": True,
        }
    )
    add_to_model(model, loader_module=_LOADER)
    model.save(str(folder / "MLmodel"))
