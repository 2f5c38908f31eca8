"""Made-up programs, as plain traces: single patterns, and compositions of phases."""
