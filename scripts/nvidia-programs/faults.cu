// Fails on the GPU in the way that its argument names. scripts/capture-nvidia runs each.
//
// A comment "blame: CASE" marks the line that a report of that case should name.
#include <assert.h>
#include <stdio.h>
#include <string.h>

void launch_in_second_module(float *out, long index);

// Far from anything mapped, yet a valid virtual address.
constexpr long WILD = 1L << 36;
constexpr int GUILTY_THREAD = 37;

__device__ __forceinline__ float load_at(const float *p, long i)
{
    return p[i];  // blame: wild-load full-gpu
}

__device__ __forceinline__ float doubled(const float *table, long i)
{
    return load_at(table, i) * 2.0f;
}

__global__ void wild_load(float *out, const float *table, long wild, int guilty, long long delay)
{
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    // With a delay, the other blocks are still running when the fault comes.
    long long end = clock64() + (t / 32 == guilty / 32 ? delay : 100 * delay);
    while (clock64() < end) { }
    out[threadIdx.x] = doubled(table, t == guilty ? wild : threadIdx.x);
}

__global__ void wild_store(float *out, long wild)
{
    out[wild + threadIdx.x] = 1.0f;  // blame: wild-store
}

__device__ __noinline__ void store_leaf(int *p, int value)
{
    *p = value;  // blame: misaligned
}

__device__ __noinline__ void store_middle(char *bytes, int skew)
{
    store_leaf((int *)(bytes + 4 * threadIdx.x + (threadIdx.x == GUILTY_THREAD ? skew : 0)), skew);
    bytes[0] += 1;
}

__global__ void misaligned(char *bytes, int skew)
{
    store_middle(bytes, skew);
    bytes[1] += 1;
}

__global__ void shared_overflow(int *out, int index)
{
    __shared__ volatile int tile[64];
    tile[index + threadIdx.x] = index;  // blame: shared-overflow
    __syncthreads();
    out[threadIdx.x] = tile[threadIdx.x];
}

__global__ void failed_assert(int guilty)
{
    assert(threadIdx.x != guilty);  // blame: assert
}

__global__ void trap(int guilty)
{
    if (threadIdx.x == guilty)
        asm volatile("trap;");  // blame: trap
}

__global__ void hang(volatile int *flag)
{
    if (threadIdx.x == 0)
        while (*flag == 0) { }
    __syncthreads();
    flag[1] = threadIdx.x;
}

static bool launch(const char *name, float *memory, int sm_count)
{
    auto is = [name](const char *known) { return strcmp(name, known) == 0; };
    if (is("wild-load"))
        wild_load<<<4, 64>>>(memory, memory + 1024, WILD, GUILTY_THREAD, 0);
    else if (is("full-gpu"))
        wild_load<<<sm_count * 16, 128>>>(memory, memory + 1024, WILD, GUILTY_THREAD, 100000000);
    else if (is("wild-store"))
        wild_store<<<1, 32>>>(memory, WILD);
    else if (is("misaligned"))
        misaligned<<<1, 64>>>((char *)memory, 2);
    else if (is("shared-overflow"))
        shared_overflow<<<1, 64>>>((int *)memory, 1 << 20);
    else if (is("assert"))
        failed_assert<<<1, 64>>>(GUILTY_THREAD);
    else if (is("trap"))
        trap<<<1, 64>>>(GUILTY_THREAD);
    else if (is("hang"))
        hang<<<2, 64>>>((int *)memory);
    else if (is("two-modules")) {
        trap<<<1, 32>>>(-1);
        launch_in_second_module(memory, WILD);
    } else
        return false;
    return true;
}

int main(int argc, char **argv)
{
    float *memory;
    cudaDeviceProp device;
    cudaError_t status = cudaGetDeviceProperties(&device, 0);
    if (status == cudaSuccess)
        status = cudaMalloc(&memory, 1 << 20);
    if (status == cudaSuccess)
        status = cudaMemset(memory, 0, 1 << 20);
    if (status != cudaSuccess) {
        fprintf(stderr, "no usable GPU: %s\n", cudaGetErrorString(status));
        return 3;
    }
    if (argc != 2 || !launch(argv[1], memory, device.multiProcessorCount)) {
        fprintf(stderr, "usage: %s CASE\n", argv[0]);
        return 2;
    }
    printf("launched on %s, PCI %04x:%02x:%02x, memory at %p\n", device.name, device.pciDomainID,
           device.pciBusID, device.pciDeviceID, (void *)memory);
    fflush(stdout);
    status = cudaDeviceSynchronize();
    printf("survived: %s\n", cudaGetErrorString(status));
    return status != cudaSuccess;
}
