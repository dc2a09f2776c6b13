"""Images with 2D boxes: their files, their rows in the shards, and their augmentation."""
