"""Data that is larger than memory."""
