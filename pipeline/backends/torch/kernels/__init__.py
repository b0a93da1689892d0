"""The code behind the operators: numba functions for the CPU, and Triton kernels for CUDA.

Each is compiled on first use, and kept on disk. A name such as `d_x` is the gradient of `x`.
"""

KERNEL_ENTRIES = 2048  # sparse entries; a smaller batch is not worth loading numba for
