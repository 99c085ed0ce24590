"""The `cuda_graphs` backend: each run's reference update as a CUDA graph on a stream of its own."""
