// A bf16 GEMM from CUTLASS's builders, with K contiguous in both operands. Its arguments are m, n and k.
//
//   tilesim exec scenarios/cuda/cutlass_gemm.cu --gpu b200 --nvcc "-I$CUTLASS/include" --check -- 768 512 128
//
// Add -DCOOPERATIVE or -DPING_PONG for Hopper. With neither it is Blackwell's, in pairs of CTAs that steal with CLC.

#include <cstdio>
#include <cstdlib>

#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

using cute::Int;
using Element = cutlass::bfloat16_t;
using Cluster = cute::Shape<Int<2>, Int<1>, Int<1>>;
namespace epilogue = cutlass::epilogue;
namespace gemm = cutlass::gemm;

#if defined(COOPERATIVE)
using Arch = cutlass::arch::Sm90;
using Tile = cute::Shape<Int<128>, Int<256>, Int<64>>;
using Mainloop = gemm::KernelTmaWarpSpecializedCooperative;
using Stores = epilogue::TmaWarpSpecializedCooperative;
#elif defined(PING_PONG)
using Arch = cutlass::arch::Sm90;
using Tile = cute::Shape<Int<64>, Int<256>, Int<64>>;
using Mainloop = gemm::KernelTmaWarpSpecializedPingpong;
using Stores = epilogue::TmaWarpSpecialized;
#else
using Arch = cutlass::arch::Sm100;
using Tile = cute::Shape<Int<256>, Int<256>, Int<64>>;  // of the pair
using Mainloop = gemm::KernelTmaWarpSpecialized2SmSm100;
using Stores = epilogue::TmaWarpSpecialized2Sm;
#endif

using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;
using TensorCores = cutlass::arch::OpClassTensorOp;
using Epilogue = epilogue::collective::CollectiveBuilder<
    Arch, TensorCores, Tile, Cluster, epilogue::collective::EpilogueTileAuto, float, float,
    void, Rows, 8, Element, Rows, 8, Stores>::CollectiveOp;
#ifdef STAGES
using Stages = gemm::collective::StageCount<STAGES>;
#else
using Stages = gemm::collective::StageCountAutoCarveout<sizeof(Epilogue::SharedStorage)>;
#endif
using Multiply = gemm::collective::CollectiveBuilder<
    Arch, TensorCores, Element, Rows, 8, Element, Columns, 8, float, Tile, Cluster, Stages, Mainloop>::CollectiveOp;
using Gemm = gemm::device::GemmUniversalAdapter<gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Multiply, Epilogue>>;

static Element *matrix(int rows, int columns) {
    Element *values = nullptr;
    cudaMalloc(&values, sizeof(Element) * rows * columns);
    return values;
}

int main(int count, char **words) {
    if (count != 4) return fprintf(stderr, "give m, n and k\n"), 2;
    int m = atoi(words[1]), n = atoi(words[2]), k = atoi(words[3]);
    auto by_rows = [](int64_t length) { return cute::make_stride(length, Int<1>{}, int64_t{0}); };
    Gemm::Arguments arguments{
        gemm::GemmUniversalMode::kGemm,
        {m, n, k, 1},
        {matrix(m, k), by_rows(k), matrix(n, k), by_rows(k)},
        {{1.0f, 0.0f}, nullptr, by_rows(n), matrix(m, n), by_rows(n)},
    };
    arguments.scheduler.max_swizzle_size = 8;
    Gemm device;
    cutlass::Status status = device.can_implement(arguments);
    if (status == cutlass::Status::kSuccess) status = device(arguments);
    printf("%d stages: %s\n", Multiply::DispatchPolicy::Stages, cutlassGetStatusString(status));
    return status != cutlass::Status::kSuccess || cudaDeviceSynchronize() != cudaSuccess;
}
