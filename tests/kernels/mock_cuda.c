/* As much of libcuda as Triton's launcher calls. Launches go to a callback instead of a card. */
#include <stdint.h>

static void (*on_launch)(const void *config, void **parameters);
void set_callback(void (*callback)(const void *, void **)) { on_launch = callback; }

int cuLaunchKernelEx(const void *config, void *function, void **parameters, void **extra) {
  on_launch(config, parameters);
  return 0;
}
int cuPointerGetAttribute(uint64_t *address, int which, uint64_t given) { *address = given; return 0; }
int cuCtxGetCurrent(void **context) { *context = (void *)1; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { *value = 99 * 1024; return 0; }
int cuModuleLoadData(void **module, const void *image) { *module = (void *)1; return 0; }
int cuModuleGetFunction(void **function, void *module, const char *name) { *function = module; return 0; }
/* The most threads in a block; no registers, spills or static shared memory. */
int cuFuncGetAttribute(int *value, int which, void *function) { *value = which ? 0 : 1024; return 0; }
int cuFuncSetAttribute(void *function, int which, int value) { return 0; }
int cuFuncSetCacheConfig(void *function, int config) { return 0; }
int cuModuleUnload(void *module) { return 0; }
