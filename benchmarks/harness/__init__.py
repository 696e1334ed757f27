"""What the suites share: data, the peers' solvers, and timing."""
