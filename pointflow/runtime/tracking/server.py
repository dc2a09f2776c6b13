"""The dashboard's process: MLflow's server, opening on what suits comparing runs."""

import os
import sys
from pathlib import Path

import uvicorn
from flask import Response, request
from jinja2.utils import htmlsafe_json_dumps
from mlflow import MlflowClient
from mlflow.server import app as pages
from mlflow.server.fastapi_app import app
from mlflow.server.handlers import initialize_backend_stores

from pointflow.runtime.tracking.views import first_settings

# The page asks for these, and logs an error unless it gets at least an empty answer.
_NOT_OFFERED = (
    "/ajax-api/2.0/mlflow/users/current",
    "/ajax-api/2.0/mlflow/artifacts/presigned-download-url",
)
# Each is applied once, so what the user then chooses stays.
_SCRIPT = """<script>
for (const [key, value] of %s) {
  const text = JSON.stringify(value);
  if (localStorage["pointflow:" + key] !== text)
    localStorage[key] = localStorage["pointflow:" + key] = text;
}
</script>"""


def _first_page() -> Response:
    settings = htmlsafe_json_dumps(list(first_settings(MlflowClient().search_experiments())))
    page = Path(str(pages.static_folder), "index.html").read_text()
    return Response(page.replace("<head>", "<head>" + _SCRIPT % str(settings), 1))


def _serve(port: int, artifacts: str) -> None:
    uri = os.environ["MLFLOW_TRACKING_URI"]
    initialize_backend_stores(uri, uri, artifacts)
    pages.view_functions["serve"] = _first_page
    pages.before_request(lambda: {} if request.path in _NOT_OFFERED else None)
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2])
