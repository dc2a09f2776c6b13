"""Scenes with 3D boxes, from shard rows to augmented batches."""
