"""Storage: a tensor that knows its shape and how to contract itself, and nothing of losses."""
