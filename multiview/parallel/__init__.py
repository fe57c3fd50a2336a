"""Training over several processes, started by `torchrun`."""
