__device__ __forceinline__ float load_at(const float *p, long i)
{
    return p[i];
}

__device__ __forceinline__ float gather_one(const float *table, const long *idx, int t)
{
    long j = idx[t];
    return load_at(table, j) * 2.0f;
}
