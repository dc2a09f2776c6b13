"""MLflow: the mirror of each run, the dashboard, and served models."""
