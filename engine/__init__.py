"""Model specs, the tensor engine, data and training."""
