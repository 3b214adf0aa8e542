"""What every layer uses: errors, events, array types and Numba."""
