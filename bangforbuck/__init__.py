"""Train, shrink and rank small image classifiers."""
