"""Every operation of the engine, on Triton and on torch."""
