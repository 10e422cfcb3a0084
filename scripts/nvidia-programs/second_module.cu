// A second module, of which lazy loading loads one kernel and not the other.

__global__ void never_launched(float *out)
{
    out[threadIdx.x] = 2.0f;
}

__global__ void in_second_module(float *out, long index)
{
    out[threadIdx.x] = out[index + threadIdx.x];  // blame: two-modules
}

void launch_in_second_module(float *out, long index)
{
    in_second_module<<<1, 32>>>(out, index);
}
