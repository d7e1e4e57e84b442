// The second unit of parts_main.cu.
static __device__ int own = 7;
__device__ int shared = 1000;

// Both units instantiate this, and must then share its counter.
template <class T> __noinline__ __device__ T count() {
  static T calls;
  return ++calls;
}

static __noinline__ __device__ int letter(int at) { return "other"[at]; }

__device__ int step(int x) { return x * own + letter(x % 5) + count<int>(); }
__device__ int (*step_pointer)(int) = step;

cudaError_t set_others_own(int value) { return cudaMemcpyToSymbol(own, &value, sizeof value); }
