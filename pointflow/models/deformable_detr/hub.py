from pointflow.models.hub import CONFIG, WEIGHTS, checkpoint_file

__all__ = ["CONFIG", "WEIGHTS", "checkpoint_file"]
