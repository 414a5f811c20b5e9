// A small Blackwell GEMM that steals its tiles with Cluster Launch Control. It has been run on no GPU.
//
//   tilesim exec scenarios/cuda/stealing_gemm.cu --gpu b200 --check -- 512 384 256 [BUG]
//
// C (m x n, fp32) = A (m x k) times B (n x k) transposed, in fp16. BUG is the number of one to plant.

#include <cuda.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

enum Bug { NONE, NO_BACK_PRESSURE, EARLY_RELEASE, NO_LOAD_WAIT, FAILED_ID, FIRST_TILE_ONLY, NO_FENCE, NO_DEALLOC };
constexpr int TILE = 128, TILE_K = 64, STAGES = 3, OPERAND_BYTES = TILE * TILE_K * 2;
constexpr int LOADER = 4, MULTIPLIER = 5, WARPS = 6;  // the first four store

struct Shared {
    alignas(1024) char a[STAGES][OPERAND_BYTES], b[STAGES][OPERAND_BYTES];
    alignas(16) uint4 response;
    uint64_t full[STAGES], empty[STAGES], summed, drained, answered, decoded;
    uint32_t tmem;
};

__device__ uint32_t at(const void *place) { return static_cast<uint32_t>(__cvta_generic_to_shared(place)); }

__device__ void init(uint64_t &barrier, int count) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(at(&barrier)), "r"(count));
}

__device__ void arrive(uint64_t &barrier) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(at(&barrier)) : "memory");
}

__device__ void expect(uint64_t &barrier, int nbytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(at(&barrier)), "r"(nbytes) : "memory");
}

__device__ void wait(uint64_t &barrier, int phase) {
    for (int passed = 0; !passed;)
        asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p;}"
                     : "=r"(passed) : "r"(at(&barrier)), "r"(phase & 1) : "memory");
}

__device__ void load(void *slot, const CUtensorMap &map, int k, int row, uint64_t &barrier) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                 ::"r"(at(slot)), "l"(&map), "r"(k), "r"(row), "r"(at(&barrier)) : "memory");
}

__device__ void commit(uint64_t &barrier) {
    asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"(at(&barrier)));
}

// Rows of 128 bytes, swizzled, with 1,024 bytes from one group of eight to the next.
__device__ uint64_t matrix(const char *start) { return 2ull << 61 | 1ull << 46 | 64ull << 32 | at(start) % (1 << 18) / 16; }

__device__ void multiply(uint32_t sums, const char *a, const char *b, bool adds) {
    constexpr uint32_t shape = TILE / 16 << 24 | TILE / 8 << 17 | 1 << 4;
    asm volatile("{.reg .pred p; setp.ne.b32 p, %4, 0; tcgen05.mma.cta_group::1.kind::f16 [%0], %1, %2, %3, p;}"
                 ::"r"(sums), "l"(matrix(a)), "l"(matrix(b)), "r"(shape), "r"(int(adds)));
}

// Every warp decodes each response. Gives whether there is another tile.
__device__ bool next_tile(Shared &shared, int turn, int &tile, Bug bug) {
    int is_granted;
    wait(shared.answered, turn);
    asm volatile("{.reg .b128 r; .reg .pred p; ld.shared.b128 r, [%2];"
                 "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, r; selp.b32 %0, 1, 0, p;"
                 "clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %1, r;}"
                 : "=r"(is_granted), "=r"(tile) : "r"(at(&shared.response)) : "memory");
    if (bug != NO_FENCE) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    arrive(shared.decoded);
    if (bug == FAILED_ID) return tile > 1;  // takes a failure for a low id
    return is_granted && bug != FIRST_TILE_ONLY;
}

__global__ void __launch_bounds__(32 * WARPS) gemm(const __grid_constant__ CUtensorMap a,
                                                   const __grid_constant__ CUtensorMap b, float *c, int n, int k, Bug bug) {
    extern __shared__ __align__(1024) char bytes[];
    Shared &shared = *reinterpret_cast<Shared *>(bytes);
    int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    if (threadIdx.x == 0) {
        for (int slot = 0; slot < STAGES; slot++) init(shared.full[slot], 1), init(shared.empty[slot], 1);
        init(shared.summed, 1), init(shared.drained, 128), init(shared.answered, 1), init(shared.decoded, 32 * WARPS);
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncwarp();
    if (warp == 0)
        asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;" ::"r"(at(&shared.tmem)), "n"(TILE));
    __syncthreads();
    uint32_t sums = shared.tmem;

    int tile = blockIdx.x, turn = 0, step = 0;
    do {
        int row = tile / (n / TILE) * TILE, column = tile % (n / TILE) * TILE;
        if (warp == LOADER && lane == 0) {
            wait(shared.decoded, turn + 1);
            expect(shared.answered, sizeof shared.response);
            asm volatile("clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [%0], [%1];"
                         ::"r"(at(&shared.response)), "r"(at(&shared.answered)) : "memory");
            for (int from = 0; from < k; from += TILE_K, step++) {
                int slot = step % STAGES;
                if (bug != NO_BACK_PRESSURE) wait(shared.empty[slot], step / STAGES + 1);
                expect(shared.full[slot], 2 * OPERAND_BYTES);
                load(shared.a[slot], a, from, row, shared.full[slot]);
                load(shared.b[slot], b, from, column, shared.full[slot]);
            }
        } else if (warp == MULTIPLIER && lane == 0) {
            wait(shared.drained, turn + 1);
            for (int from = 0; from < k; from += TILE_K, step++) {
                int slot = step % STAGES;
                wait(shared.full[slot], step / STAGES);
                asm volatile("tcgen05.fence::after_thread_sync;");
                if (bug == EARLY_RELEASE) arrive(shared.empty[slot]);
                for (int part = 0; part < 4; part++)
                    multiply(sums, shared.a[slot] + 32 * part, shared.b[slot] + 32 * part, from || part);
                if (bug != EARLY_RELEASE) commit(shared.empty[slot]);
            }
            commit(shared.summed);
        } else if (warp < LOADER) {
            wait(shared.summed, turn);
            asm volatile("tcgen05.fence::after_thread_sync;");
            for (int first = 0; first < TILE; first += 4) {
                float4 part;
                asm volatile("tcgen05.ld.sync.aligned.32x32b.x4.b32 {%0, %1, %2, %3}, [%4];"
                             : "=f"(part.x), "=f"(part.y), "=f"(part.z), "=f"(part.w) : "r"(sums + (32 * warp << 16) + first));
                if (bug != NO_LOAD_WAIT) asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory");
                *reinterpret_cast<float4 *>(c + size_t(row + threadIdx.x) * n + column + first) = part;
            }
            asm volatile("tcgen05.fence::before_thread_sync;");
            arrive(shared.drained);
        }
        __syncwarp();
    } while (next_tile(shared, turn++, tile, bug));

    __syncthreads();
    if (warp == 0 && bug != NO_DEALLOC)
        asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;" ::"r"(sums), "n"(TILE));
}

static CUtensorMap operand(cuuint64_t rows, cuuint64_t k) {
    void *values, *encode;
    cudaMalloc(&values, 2 * rows * k);
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000, cudaEnableDefault);
    CUtensorMap map;
    cuuint64_t shape[] = {k, rows}, strides[] = {2 * k};
    cuuint32_t box[] = {TILE_K, TILE}, steps[] = {1, 1};
    reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(encode)(
        &map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, values, shape, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
        CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return map;
}

int main(int count, char **words) {
    int m = count > 3 ? atoi(words[1]) : 0, n = m ? atoi(words[2]) : 0, k = m ? atoi(words[3]) : 0;
    if (m <= 0 || n <= 0 || k <= 0 || m % TILE || n % TILE) return fprintf(stderr, "give m and n, in 128s, and k\n"), 2;
    float *c;
    cudaMalloc(&c, sizeof(float) * m * n);
    cudaFuncSetAttribute(gemm, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared));
    CUtensorMap a = operand(m, k), b = operand(n, k);
    gemm<<<m / TILE * (n / TILE), 32 * WARPS, sizeof(Shared)>>>(a, b, c, n, k, Bug(count > 4 ? atoi(words[4]) : 0));
    return cudaDeviceSynchronize() != cudaSuccess;
}
