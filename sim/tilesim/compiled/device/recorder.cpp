// Takes the place of the CUDA runtime, and writes what a program asks of the GPU to a log, as lines of JSON.
// No kernel runs. Device memory is the host's, and holds only what the host has put there.

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

namespace {

struct Shape {
    dim3 grid, block;
    size_t shared_bytes;
    cudaStream_t stream;
};

struct Memory {
    size_t nbytes;
    bool is_on_host;  // so the program may write it with no call
};

struct State {
    std::recursive_mutex lock;
    FILE *log, *data;
    cudaDeviceProp device{};
    std::vector<int> clusters = std::vector<int>(17);  // that fit at once, by their size
    std::map<std::string, std::vector<size_t>> parameters;
    std::map<const void *, std::string> names;
    std::map<const void *, int> shared_limits;
    std::map<const char *, Memory> memory;
    uint64_t maps = 0;

    State() {
        std::string folder = getenv("TILESIM_RECORD"), line, name;
        log = fopen((folder + "/log").c_str(), "a");
        data = fopen((folder + "/data").c_str(), "ab");
        std::ifstream given(folder + "/given");
        given.getline(device.name, sizeof device.name);
        given >> device.major >> device.multiProcessorCount >> device.sharedMemPerBlockOptin >>
            device.sharedMemPerMultiprocessor >> device.l2CacheSize >> device.regsPerMultiprocessor >>
            device.maxThreadsPerMultiProcessor;
        for (size_t size = 1; size < clusters.size(); size++) given >> clusters[size];
        while (std::getline(given, line)) {
            std::istringstream words(line);
            if (!(words >> name)) continue;
            std::vector<size_t> &sizes = parameters[name];
            for (size_t size; words >> size;) sizes.push_back(size);
        }
        device.warpSize = 32, device.maxThreadsPerBlock = 1024, device.sharedMemPerBlock = 48 << 10;
        device.totalGlobalMem = size_t{80} << 30, device.clusterLaunch = device.cooperativeLaunch = 1;
        device.maxGridSize[0] = INT32_MAX, device.maxGridSize[1] = device.maxGridSize[2] = 65535;
    }
};

// It is never destroyed, since a program's own destructors still call the runtime.
State &state() {
    static State *made = new State;
    return *made;
}

thread_local std::vector<Shape> pushed;

// One line of the log.
struct Event {
    std::lock_guard<std::recursive_mutex> held{state().lock};

    explicit Event(const char *kind) { fprintf(state().log, "[\"%s\"", kind); }
    ~Event() { fflush(state().data), fputs("]\n", state().log), fflush(state().log); }
    Event &operator<<(uint64_t number) { return fprintf(state().log, ",%lu", number), *this; }
    Event &operator<<(const std::string &name) { return fprintf(state().log, ",\"%s\"", name.c_str()), *this; }
    Event &operator<<(dim3 sizes) { return fprintf(state().log, ",[%u,%u,%u]", sizes.x, sizes.y, sizes.z), *this; }
    Event &at(const void *address) { return *this << reinterpret_cast<uint64_t>(address); }
    Event &bytes(const void *start, size_t nbytes) {
        fprintf(state().log, ",[%ld,%zu]", ftell(state().data), nbytes);
        return fwrite(start, 1, nbytes, state().data), *this;
    }
};

const Memory *holding(const void *address) {
    std::lock_guard<std::recursive_mutex> held(state().lock);
    const char *at = static_cast<const char *>(address);
    auto after = state().memory.upper_bound(at);
    if (after == state().memory.begin()) return nullptr;
    --after;
    return at < after->first + after->second.nbytes ? &after->second : nullptr;
}

// A page lies between any two allocations, so that an access past the end of one is not in another.
cudaError_t allocate(void **out, size_t nbytes, bool is_on_host) {
    *out = mmap(nullptr, nbytes + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (*out == MAP_FAILED) return cudaErrorMemoryAllocation;
    Event event("allocate");
    event.at(*out) << nbytes;
    state().memory[static_cast<char *>(*out)] = {nbytes, is_on_host};
    return cudaSuccess;
}

cudaError_t launch(const void *kernel, const Shape &shape, dim3 cluster, bool is_dependent, void **arguments) {
    std::lock_guard<std::recursive_mutex> held(state().lock);
    for (auto &[start, memory] : state().memory)
        if (memory.is_on_host) Event("write").at(start).bytes(start, memory.nbytes);
    const std::string &name = state().names[kernel];
    auto limit = state().shared_limits.emplace(kernel, 48 << 10).first->second;
    Event event("launch");
    event << name << shape.grid << shape.block << cluster << shape.shared_bytes << uint64_t(limit) << uint64_t(is_dependent);
    auto sizes = state().parameters.find(name);
    if (sizes != state().parameters.end())
        for (size_t size : sizes->second) event.bytes(*arguments++, size);
    return cudaSuccess;
}

dim3 cluster_of(const cudaLaunchConfig_t *config) {
    for (const cudaLaunchAttribute *each = config->attrs; each < config->attrs + config->numAttrs; each++)
        if (each->id == cudaLaunchAttributeClusterDimension)
            return {each->val.clusterDim.x, each->val.clusterDim.y, each->val.clusterDim.z};
    return {0, 0, 0};
}

bool is_dependent(const cudaLaunchConfig_t *config) {
    for (const cudaLaunchAttribute *each = config->attrs; each < config->attrs + config->numAttrs; each++)
        if (each->id == cudaLaunchAttributeProgrammaticStreamSerialization)
            return each->val.programmaticStreamSerializationAllowed;
    return false;
}

cudaError_t synchronize() {
    Event("synchronize");
    return cudaSuccess;
}

}  // namespace

#define SUCCEEDS(name, ...) cudaError_t name(__VA_ARGS__) { return cudaSuccess; }
#define GIVES(value, name, type, ...) cudaError_t name(type *out, ##__VA_ARGS__) { return *out = value, cudaSuccess; }

extern "C" {

// What the compiler's own code calls.

void **__cudaRegisterFatBinary(void *binary) { return static_cast<void **>(binary); }
void __cudaRegisterFatBinaryEnd(void **) {}
void __cudaUnregisterFatBinary(void **) {}
char __cudaInitModule(void **) { return 1; }
void __cudaRegisterFunction(void **, const char *stub, char *, const char *name) { state().names[stub] = name; }
void __cudaRegisterVar(void **, char *shadow, char *, const char *name) { state().names[shadow] = name; }
cudaError_t __cudaGetKernel(const void **out, const void *stub) { return *out = stub, cudaSuccess; }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
    return pushed.push_back({grid, block, shared_bytes, stream}), 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, cudaStream_t *stream) {
    const Shape &last = pushed.back();
    *grid = last.grid, *block = last.block, *shared_bytes = last.shared_bytes, *stream = last.stream;
    return pushed.pop_back(), cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared, cudaStream_t) {
    return launch(kernel, {grid, block, shared, nullptr}, {0, 0, 0}, false, arguments);
}

// Launches

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared, cudaStream_t) {
    return __cudaLaunchKernel(kernel, grid, block, arguments, shared, nullptr);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *kernel, void **arguments) {
    Shape shape = {config->gridDim, config->blockDim, config->dynamicSmemBytes, nullptr};
    return launch(kernel, shape, cluster_of(config), is_dependent(config), arguments);
}

cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute which, int value) {
    std::lock_guard<std::recursive_mutex> held(state().lock);
    if (which == cudaFuncAttributeMaxDynamicSharedMemorySize) state().shared_limits[kernel] = value;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveClusters(int *out, const void *, const cudaLaunchConfig_t *config) {
    dim3 cluster = cluster_of(config);
    return *out = state().clusters[std::min(16u, std::max(1u, cluster.x * cluster.y * cluster.z))], cudaSuccess;
}

// By threads and dynamic shared memory alone.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *out, const void *, int threads, size_t shared, unsigned) {
    const cudaDeviceProp &device = state().device;
    int by_threads = device.maxThreadsPerMultiProcessor / std::max(64, threads);
    return *out = std::min<int>(by_threads, device.sharedMemPerMultiprocessor / (shared + 1024)), cudaSuccess;
}

// Memory

cudaError_t cudaMalloc(void **out, size_t nbytes) { return allocate(out, nbytes, false); }
cudaError_t cudaMallocAsync(void **out, size_t nbytes, cudaStream_t) { return allocate(out, nbytes, false); }
cudaError_t cudaMallocManaged(void **out, size_t nbytes, unsigned) { return allocate(out, nbytes, true); }
cudaError_t cudaMallocHost(void **out, size_t nbytes) { return allocate(out, nbytes, true); }
cudaError_t cudaHostAlloc(void **out, size_t nbytes, unsigned) { return allocate(out, nbytes, true); }

cudaError_t cudaFree(void *start) {
    std::lock_guard<std::recursive_mutex> held(state().lock);
    auto found = state().memory.find(static_cast<char *>(start));
    if (found == state().memory.end()) return start ? cudaErrorInvalidValue : cudaSuccess;
    Event("free").at(start);
    munmap(start, found->second.nbytes + 4096);
    return state().memory.erase(found), cudaSuccess;
}

cudaError_t cudaFreeAsync(void *start, cudaStream_t) { return cudaFree(start); }
cudaError_t cudaFreeHost(void *start) { return cudaFree(start); }

cudaError_t cudaMemcpy(void *to, const void *from, size_t nbytes, cudaMemcpyKind) {
    const Memory *source = holding(from);
    bool is_from_device = source && !source->is_on_host;
    if (nbytes && holding(to) && is_from_device) Event("copy").at(to).at(from) << nbytes;
    else if (nbytes && holding(to)) Event("write").at(to).bytes(from, nbytes);
    else if (nbytes && is_from_device) Event("read");
    return memmove(to, from, nbytes), cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t nbytes, cudaMemcpyKind kind, cudaStream_t) {
    return cudaMemcpy(to, from, nbytes, kind);
}

cudaError_t cudaMemcpyToSymbol(const void *symbol, const void *from, size_t nbytes, size_t offset, cudaMemcpyKind) {
    (Event("assign") << state().names[symbol] << offset).bytes(from, nbytes);
    return cudaSuccess;
}

cudaError_t cudaMemset(void *start, int value, size_t nbytes) {
    if (nbytes) Event("set").at(start) << uint64_t(value & 255) << nbytes;
    return memset(start, value, nbytes), cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *start, int value, size_t nbytes, cudaStream_t) { return cudaMemset(start, value, nbytes); }

// Tensor maps hold only a mark and their place in the log.

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *base,
                                const cuuint64_t *shape, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
    if (rank < 1 || rank > 5) return CUDA_ERROR_INVALID_VALUE;
    Event event("map");
    event.at(base) << uint64_t(type) << uint64_t(interleave);
    for (cuuint32_t i = 0; i < rank; i++) event << shape[i] << (i ? strides[i - 1] : 0) << box[i] << steps[i];
    memset(map, 0, sizeof *map);
    memcpy(&map->opaque[0], "tilesim", 8);
    map->opaque[2] = state().maps++;  // libraries mend a bit of the second word
    return CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **out, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult *result) {
    *out = strcmp(name, "cuTensorMapEncodeTiled") ? nullptr : reinterpret_cast<void *>(cuTensorMapEncodeTiled);
    if (result) *result = *out ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    if (!*out) Event("lack") << std::string(name);
    return cudaSuccess;
}

#if CUDART_VERSION < 13000
cudaError_t cudaGetDriverEntryPoint(const char *name, void **out, unsigned long long, cudaDriverEntryPointQueryResult *result) {
    return cudaGetDriverEntryPointByVersion(name, out, 0, 0, result);
}
#endif

// The device

cudaError_t cudaDeviceGetAttribute(int *out, cudaDeviceAttr which, int) {
    const cudaDeviceProp &device = state().device;
    switch (which) {
    case cudaDevAttrComputeCapabilityMajor: *out = device.major; break;
    case cudaDevAttrComputeCapabilityMinor: *out = device.minor; break;
    case cudaDevAttrMultiProcessorCount: *out = device.multiProcessorCount; break;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: *out = int(device.sharedMemPerBlockOptin); break;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: *out = int(device.sharedMemPerMultiprocessor); break;
    case cudaDevAttrMaxThreadsPerMultiProcessor: *out = device.maxThreadsPerMultiProcessor; break;
    case cudaDevAttrMaxThreadsPerBlock: *out = device.maxThreadsPerBlock; break;
    case cudaDevAttrL2CacheSize: *out = device.l2CacheSize; break;
    case cudaDevAttrWarpSize: *out = device.warpSize; break;
    default: return Event("lack") << "cudaDeviceGetAttribute " + std::to_string(which), cudaErrorInvalidValue;
    }
    return cudaSuccess;
}

GIVES(state().device, cudaGetDeviceProperties, cudaDeviceProp, int)
GIVES(0, cudaGetDevice, int)
GIVES(1, cudaGetDeviceCount, int)
GIVES(CUDART_VERSION, cudaDriverGetVersion, int)
GIVES(CUDART_VERSION, cudaRuntimeGetVersion, int)
GIVES(nullptr, cudaStreamCreate, cudaStream_t)
GIVES(nullptr, cudaStreamCreateWithFlags, cudaStream_t, unsigned)
GIVES(nullptr, cudaEventCreate, cudaEvent_t)
GIVES(nullptr, cudaEventCreateWithFlags, cudaEvent_t, unsigned)
GIVES(NAN, cudaEventElapsedTime, float, cudaEvent_t, cudaEvent_t)
SUCCEEDS(cudaSetDevice, int)
cudaError_t cudaDeviceSynchronize() { return synchronize(); }
SUCCEEDS(cudaDeviceReset)
SUCCEEDS(cudaGetLastError)
SUCCEEDS(cudaPeekAtLastError)
cudaError_t cudaStreamSynchronize(cudaStream_t) { return synchronize(); }
SUCCEEDS(cudaStreamDestroy, cudaStream_t)
SUCCEEDS(cudaStreamWaitEvent, cudaStream_t, cudaEvent_t, unsigned)
SUCCEEDS(cudaEventRecord, cudaEvent_t, cudaStream_t)
cudaError_t cudaEventSynchronize(cudaEvent_t) { return synchronize(); }
SUCCEEDS(cudaEventDestroy, cudaEvent_t)
const char *cudaGetErrorString(cudaError_t error) { return error ? "an error of the simulated GPU" : "no error"; }
const char *cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }
CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult error, const char **out) { return *out = cudaGetErrorString(cudaError_t(error)), CUDA_SUCCESS; }
}
