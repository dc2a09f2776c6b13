"""What differs between problems: batches, losses, metrics and figures."""
