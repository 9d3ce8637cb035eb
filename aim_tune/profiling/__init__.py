"""Real timings on this machine: to calibrate the cost model, and to check it."""
