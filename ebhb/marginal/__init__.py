"""The marginal likelihood and the conditional of the effects, by each way of integrating."""

import numpy as np

# Once it has freed a large block, glibc keeps smaller ones for reuse (see mallopt(3)). Until then
# it hands temporary arrays back to the system, and faulting them in again can double the time.
np.empty(4_000_000)
