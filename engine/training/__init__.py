"""From a spec and data to a trained model folder."""
