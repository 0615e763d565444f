"""Where work runs: threads, devices and clusters, with checkpoints."""
