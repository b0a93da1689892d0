"""The kernels as `torch.library` operators, each with its forms for the CPU and CUDA, a fake form and a gradient.

A form imports numba or Triton only when it first runs.
"""
