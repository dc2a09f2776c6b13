"""One loop for every task, on plain torch.distributed."""
