import os

# Test workers inherit this. The matrices are small, and BLAS threads would fight over the cores.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")
