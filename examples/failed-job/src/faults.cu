#include <assert.h>
#include "helpers.cuh"

struct Params { int n; float scale; };

extern "C" __global__ void gather(float *out, const float *table, const long *idx, int n)
{
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    if (t < n)
        out[t] = gather_one(table, idx, t);
}

__device__ __noinline__ void store_leaf(int *p, int v)
{
    *p = v;
}

__device__ __noinline__ void store_mid(int *p, int v)
{
    int doubled = v * 2;
    store_leaf(p + threadIdx.x, doubled);
    p[0] += 1;
}

__global__ void nested(int *p, Params prm)
{
    __shared__ int tile[32];
    int local[4] = {1, 2, 3, 4};
    tile[threadIdx.x & 31] = local[prm.n & 3];
    __syncthreads();
    store_mid(p, tile[0]);
}

__global__ void spin(volatile int *flag)
{
    if (threadIdx.x == 0)
        while (*flag == 0) { }
    __syncthreads();
    flag[1] = threadIdx.x;
}

__global__ void check(const int *v)
{
    assert(v[threadIdx.x] >= 0);
}
