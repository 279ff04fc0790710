"""Reports who used what, who waited, and how workloads ended, over a period."""

import os

# Once numpy is imported, OpenBLAS starts a thread with its own buffers for each of the node's
# cores, whatever the pod's limit. No report does linear algebra.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
