"""What the operators' Numba kernels share: a compiler, threads, vectors and a spatial index."""
