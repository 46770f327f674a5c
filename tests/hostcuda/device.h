// The parts of the CUDA language that g++ lacks.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <type_traits>
#include <utility>

#include <cuda_fp16.h>

#include "launcher.h"

#undef __shared__
#define __shared__ alignas(16) static  // one block runs at a time
#undef __forceinline__
#define __forceinline__ inline
#undef __launch_bounds__
#define __launch_bounds__(...)
#define __CUDACC_VER_MAJOR__ 13
#define __popc __builtin_popcount
#define __clz __builtin_clz
#define __popcll __builtin_popcountll

// CUDA's min and max take mixed types, and drop a NaN.
template <class A, class B>
using Common = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>,
                                std::common_type_t<A, B>>;
template <class A, class B> Common<A, B> min(A a, B b) { return a < b || b != b ? a : b; }
template <class A, class B> Common<A, B> max(A a, B b) { return a > b || b != b ? a : b; }

inline float rsqrt(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

#define BIT_CAST(name, To, From) \
    inline To name(From from) { return __builtin_bit_cast(To, from); }
BIT_CAST(__float_as_int, int, float)
BIT_CAST(__int_as_float, float, int)
BIT_CAST(__double_as_longlong, long long, double)
BIT_CAST(__longlong_as_double, double, long long)

#define ATOMICS(T)                                   \
    inline T atomicAdd(T* element, T value) {           \
        hostcuda_unwatch(element, sizeof(T));           \
        T old = *element;                               \
        return *element += value, old;                  \
    }                                                \
    inline T atomicCAS(T* element, T expected, T value) { \
        hostcuda_unwatch(element, sizeof(T));           \
        T old = *element;                               \
        if (old == expected) *element = value;          \
        return old;                                  \
    }
ATOMICS(int)
ATOMICS(unsigned)
ATOMICS(unsigned long long)
ATOMICS(float)
ATOMICS(double)

inline unsigned atomicInc(unsigned* element, unsigned limit) {
    unsigned old = *element;
    return *element = old >= limit ? 0 : old + 1, old;
}
inline void __threadfence() {}

// Each lane of a warp shows its value, waits for the others, and takes that of the lane it names.
inline int hostcuda_thread() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}
template <class T> T __shfl_sync(unsigned, T value, int lane, int width = 32) {
    alignas(T) static char shown[1024][sizeof(T)];
    int thread = hostcuda_thread();
    memcpy(shown[thread], &value, sizeof(T));
    __syncwarp();
    memcpy(&value, shown[thread - thread % width + lane % width], sizeof(T));
    __syncwarp();
    return value;
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
    return __shfl_sync(mask, value, hostcuda_thread() ^ bits, width);
}

template <class T> T& hostcuda_watched(T& element) {
    hostcuda_watch(&element, sizeof element);
    return element;
}

// Calls a kernel on the driver's array of pointers to its arguments.
template <class... A, size_t... I>
void hostcuda_call(void (*kernel)(A...), void** args, std::index_sequence<I...>) {
    kernel(*(A*)args[I]...);
}
template <class... A> void hostcuda_call(void (*kernel)(A...), void** args) {
    hostcuda_call(kernel, args, std::index_sequence_for<A...>{});
}
#define HOSTCUDA_EXPORT(kernel)                                                      \
    extern "C" __attribute__((externally_visible)) void kernel##_on_host(void** args) { \
        hostcuda_call(kernel, args);                                                 \
    }
