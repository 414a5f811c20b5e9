// Kernels that assert what the host computes from the same source. The argument picks what the program does.

#include <cassert>
#include <cstdint>
#include <cstdlib>
#include <random>
#include <string>

constexpr int THREADS = 96, FUNCTIONS = 25;

__host__ __device__ __forceinline__ uint64_t compute(int which, uint64_t x, uint64_t y) {
    int32_t a = int32_t(x), b = int32_t(y);
    uint32_t u = uint32_t(x), v = uint32_t(y), steps = 0;
    switch (which) {
    case 0: return a / (b >> 12 | 2);
    case 1: return a % (b >> 20 | 2);
    case 2: return u / 7 + u % 1000 + a / 12;
    case 3: return x / (y >> 40 | 1);
    case 4: return int64_t(x) % (int64_t(y) >> 30 | 2);
    case 5: return uint64_t(int64_t(a) * b);
    case 6: return uint64_t(u) * v >> 32;
    case 7: return a >> (v & 31);
    case 8: return int64_t(x) >> (v & 63) ^ x << (u & 63);
    case 9: return u << (v & 31) | u >> (-v & 31);
    case 10: return (a < b ? a : b) + int64_t(u > v ? u : v);
    case 11: return int8_t(a) * int16_t(b) + uint8_t(u >> 8);
    case 12: return u >> 24 | (u >> 8 & 0xFF00) | (u << 8 & 0xFF0000) | u << 24;
    case 13: return (u & ~0xFF0) | (v & 0xFF) << 4;
    case 14: return int32_t(u << 5) >> 20;
    case 15: return (a < 0) != (int64_t(y) >= 0) || u <= v;
    case 16: return abs(a >> 1);
    case 17: return int32_t(float(a >> 12) / 3.0f);
    case 18: return float(a) > float(b) ? 3 : 4;
    case 19:
        for (u &= 255; u > 1; steps++) u = u % 2 ? 3 * u + 1 : u / 2;
        return steps;
    case 20: {
        uint32_t table[8];
        for (int i = 0; i < 8; i++) table[i] = u * i + v;
        return table[v & 7] - table[u & 7];
    }
#ifdef __CUDA_ARCH__
    case 21: return __popcll(x) + 100 * __clz(u >> (v & 31) | 1) + 10000 * __ffs(b);
    case 22: return __umul64hi(x, y);
#else
    case 21: return __builtin_popcountll(x) + 100 * __builtin_clz(u >> (v & 31) | 1) + 10000 * __builtin_ffs(b);
    case 22: return uint64_t((unsigned __int128)x * y >> 64);
#endif
    case 23: return uint64_t(((unsigned __int128)x * 3 + y - (uint64_t(u) << 32)) >> 64);
    default: return ~x * y - (x | ~y);
    }
}

struct Case {
    uint64_t x, y, wanted;
    int which;
};

__global__ void arithmetic(const Case *cases) {
    const Case &own = cases[blockIdx.x * THREADS + threadIdx.y * blockDim.x + threadIdx.x];
    assert(compute(own.which, own.x, own.y) == own.wanted);
}

__global__ void lanes() {
    int lane = threadIdx.x % 32, sum = lane;
    for (int apart = 1; apart < 32; apart *= 2) {
        int other = __shfl_up_sync(~0u, sum, apart);
        if (lane >= apart) sum += other;
    }
    assert(sum == lane * (lane + 1) / 2);
    assert(__shfl_xor_sync(~0u, lane, 5) == (lane ^ 5) && __shfl_sync(~0u, lane, 1, 8) == lane / 8 * 8 + 1);
    assert(__shfl_down_sync(~0u, lane, 3) == (lane < 29 ? lane + 3 : lane));
    assert(__ballot_sync(~0u, lane % 4 == 1) == 0x22222222 && __any_sync(~0u, lane == 7) && !__all_sync(~0u, lane));
    assert(__reduce_min_sync(~0u, 5 - lane) == -26);
    assert(__syncthreads_count(threadIdx.x % 8 == 0) == 8 && __syncthreads_or(threadIdx.x == 40) && !__syncthreads_and(lane));
    if (lane < 16) assert(__reduce_add_sync(0xFFFF, lane) == 120);
}

__device__ int tickets = 10;
__global__ void draw(int *drawn) { drawn[blockIdx.x] = 0, atomicAdd(&tickets, 1); }
__global__ void count(const int *drawn, int wanted) { assert(tickets == wanted && !drawn[2]); }

__global__ void reverse(int *values, bool waits) {
    __shared__ int held[THREADS];
    held[threadIdx.x] = threadIdx.x;
    if (waits) __syncthreads();
    values[threadIdx.x] = held[THREADS - 1 - threadIdx.x];
}

__global__ void halve(float *x) { x[threadIdx.x] *= 0.5f; }
__global__ void activate(float *x) {
    float sum = fmaf(x[threadIdx.x], 3, 1);
    x[threadIdx.x] = sum > 0 ? logf(expf(sum) + 1) : 0;
}

__global__ void steer(const float *x, int *out) {
    if (*x > 1) *out = 1;
}

__global__ void spin(volatile int *flag) {
    while (!*flag) {}
}

int main(int, char **words) {
    std::string task = words[1];
    static Case cases[FUNCTIONS * THREADS];
    std::mt19937_64 random;
    for (Case &each : cases) {
        each = {random() % 8 ? random() : -(random() % 3), random() % 8 ? random() : -(random() % 3), 0, int(random() % FUNCTIONS)};
        each.wanted = compute(each.which, each.x, each.y);
    }
    cases[100].wanted += task == "wrong";
    void *memory;
    cudaMalloc(&memory, sizeof cases);
    cudaMemset(memory, 0, sizeof cases);
    if (task == "arithmetic" || task == "wrong") {
        cudaMemcpy(memory, cases, sizeof cases, cudaMemcpyHostToDevice);
        arithmetic<<<FUNCTIONS, dim3(THREADS / 4, 4)>>>((Case *)memory);
    }
    if (task == "lanes") lanes<<<1, 64>>>();
    if (task == "sequence") draw<<<3, 1>>>((int *)memory), count<<<1, 1>>>((int *)memory, 13);
    if (task == "barrier" || task == "race") reverse<<<1, THREADS>>>((int *)memory, task == "barrier");
    if (task == "activation") activate<<<1, 32>>>((float *)memory);
    if (task == "stray") halve<<<1, 32>>>((float *)memory + sizeof cases / 4 - 16);
    if (task == "steer") halve<<<1, 32>>>((float *)memory), steer<<<1, 1>>>((float *)memory, (int *)memory + 40);
    if (task == "spin") spin<<<1, 32>>>((int *)memory);
    if (task == "greedy") halve<<<1, 32, 100000>>>((float *)memory);
    return task == "nothing" ? 5 : 0;
}
