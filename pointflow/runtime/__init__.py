"""The outside services: Ray decides where work runs, and MLflow mirrors what happened."""
