"""Answers requests with a logged model. MLflow imports this module to open one."""

import json
import os
from pathlib import Path
from threading import Lock
from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE

import pointflow
from pointflow.config.components import users_classes
from pointflow.errors import InputError
from pointflow.prediction.documents import to_document
from pointflow.records import ModelCard
from pointflow.runtime.tracking.payloads import FORMS

# In the environment and not in the model's own files, or a model could allow itself.
ALLOW = "POINTFLOW_ALLOW"
MOST_INPUTS = 100
_LONGEST_MESSAGE = 1000


class Served:
    def __init__(self, folder: Path) -> None:
        card, allowed = ModelCard.read(folder), os.environ.get(ALLOW, "").replace(",", " ").split()
        if not set(own := users_classes(card.settings["model"])) <= set(allowed):
            raise InputError(
                f"This model would import and run {' and '.join(own)}. If you trust it, set "
                f"{ALLOW}={','.join(own)}, and put the code on PYTHONPATH."
            )
        self._predictor = pointflow.load(folder, allow=allowed)
        self._form = FORMS[card.settings["task"]]
        self._busy = Lock()  # the server has threads, and each prediction takes every core

    def predict(self, inputs: Any) -> list[dict[str, Any]]:
        """An answer for each input, as `pointflow predict` would write it."""
        inputs = [inputs] if isinstance(inputs, dict) else inputs
        if not isinstance(inputs, list) or not 1 <= len(inputs) <= MOST_INPUTS:
            raise Refusal(
                f"`inputs` should list 1 to {MOST_INPUTS} JSON objects, whose keys may be: "
                f"{', '.join(self._form.model_fields)}."
            )
        with self._busy:
            return [self._answer(each, f"inputs[{number}]") for number, each in enumerate(inputs)]

    def _answer(self, values: Any, where: str) -> dict[str, Any]:
        try:
            request = self._form.read(values)
            found = self._predictor.predict(request.sample(), **request.options)
        except InputError as error:
            raise Refusal(f"{where}: {error}") from None
        return to_document(found)


class Refusal(MlflowException):
    """Answered with status 400."""

    def __init__(self, problem: str) -> None:
        self.problem = problem[:_LONGEST_MESSAGE]
        super().__init__(self.problem, INVALID_PARAMETER_VALUE)

    def serialize_as_json(self) -> str:
        # The server puts the whole request into `message`.
        return json.dumps({"error_code": self.error_code, "message": self.problem})


def _load_pyfunc(folder: str) -> Served:
    return Served(Path(folder))
