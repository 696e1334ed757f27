"""Damped Gauss-Newton steps on all factors at once, in float64."""
