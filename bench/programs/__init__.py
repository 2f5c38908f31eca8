"""Made-up programs, as plain traces: single patterns and jobs, and compositions of phases."""
