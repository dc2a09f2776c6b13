"""Deep learning on 3D data, from raw files to compared models."""
