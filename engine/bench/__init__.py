"""The engine against PyTorch: the same work on both sides, interleaved in one run."""
