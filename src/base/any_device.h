#pragma once

// Marks arithmetic that a GPU's kernels share with the host.
#ifdef __CUDACC__
#define PLIMSOLL_ANY_DEVICE __host__ __device__
#else
#define PLIMSOLL_ANY_DEVICE
#endif
