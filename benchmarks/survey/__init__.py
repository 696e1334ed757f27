"""Every public call, on inputs drawn at random."""
