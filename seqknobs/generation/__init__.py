"""`Steerer`, and the search, sampling and CUDA graphs that it generates with."""
