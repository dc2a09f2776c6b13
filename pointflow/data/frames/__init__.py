"""RGB-D frames: a colour image, its depth map and their camera."""
