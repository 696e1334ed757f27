"""The asv suite. Every figure is a ratio of two measurements from one run."""
