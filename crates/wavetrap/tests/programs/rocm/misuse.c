/* Each marked line is a bug of that name. Compiled with HIP's own header. */
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

int unseen_allocator(void **out, size_t size) __attribute__((weak));

static void *correct(void *unused) {
    char host[400] = "";
    void *device, *pinned, *unseen;
    size_t pitch;
    long failures = hipMalloc(&device, -1) != hipErrorOutOfMemory;
    for (int i = 0; i < 50; i++) {
        failures += hipMallocPitch(&device, &pitch, 100, 4) + hipHostMalloc(&pinned, 64, 0) + unseen_allocator(&unseen, 64);
        failures += hipMemcpy2D(device, pitch, host, 100, 100, 4, hipMemcpyHostToDevice);
        failures += hipMemcpy((char *)pinned + 32, device, 32, hipMemcpyDeviceToHost);
        failures += hipFree(device) + hipHostFree(pinned) + hipFree(unseen) + hipFree(NULL);
        free(aligned_alloc(4096, 4096));
    }
    return (void *)failures;
}

int healthy(void) {
    pthread_t threads[4];
    long failures = 0;
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, correct, NULL);
    for (long i = 0, own; i < 4; i++) pthread_join(threads[i], (void **)&own), failures += own;
    return failures;
}

int bugs(void) {
    char *device, *pinned, *host = malloc(128), *small = malloc(16);
    hipMalloc((void **)&device, 64); // allocated
    hipHostMalloc((void **)&pinned, 32, 0);
    for (int i = 0; i < 3; i++) hipMemcpy(device + 8, host, 64, hipMemcpyHostToDevice); // device-buffer-overflow
    hipMemcpy(pinned, device, 64, hipMemcpyDeviceToHost); // host-buffer-overflow
    hipMemcpy(device, small, 64, hipMemcpyHostToDevice); // under ASan
    hipFree(device + 8); // bad-free
    hipFree(host); // alloc-dealloc-mismatch
    hipMemset(host, 0, 8); // hipErrorInvalidValue
    hipFree(device); // freed
    hipMemcpy(host, device, 8, hipMemcpyDeviceToHost); // use-after-free
    printf("HIP says %d\n", hipFree(device)); // double-free
    free(host), free(small);
    return 0;
}

int main(int count, char **words) {
    void *device;
    if (words[1][0] == 'h') return healthy();
    if (words[1][0] == 'b') return bugs();
    int status = hipMalloc(&device, 64); // without a GPU
    if (status) return puts(hipGetErrorName(status)) < 0;
    free(device); // wrong free
    return 0;
}
