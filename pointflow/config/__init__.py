"""params.yaml as typed settings. Nothing here imports torch."""
