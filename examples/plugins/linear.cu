// A plug-in with device memory, a stream and workspace. To build and check it, anywhere:
//
//   nvcc -std=c++20 -O2 -shared -Xcompiler -fPIC -I LOCKSTEP/engine/include linear.cu -o linear.so
//   lockstep check --plugin linear.so
//
// Its kernel is y = x w' + b, with each sum split into parts that a second launch adds up.

#include <cuda_runtime.h>
#include <lockstep/plugin.h>

#include <algorithm>

namespace {

constexpr int parts = 4;
constexpr int block_size = 256;

struct Sizes {
  int64_t outputs, features, depth;
};

__device__ int64_t first_item() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ int64_t all_threads() { return int64_t(gridDim.x) * blockDim.x; }

__global__ void partial_sums(const float* x, const float* w, float* sums, Sizes s) {
  for (int64_t i = first_item(); i < s.outputs * parts; i += all_threads()) {
    const float* row = x + i / parts / s.features * s.depth;
    const float* weights = w + i / parts % s.features * s.depth;
    float sum = 0;
    for (int64_t k = i % parts; k < s.depth; k += parts) sum += row[k] * weights[k];
    sums[i] = sum;
  }
}

__global__ void add_parts(const float* sums, const float* bias, float* y, Sizes s) {
  for (int64_t i = first_item(); i < s.outputs; i += all_threads()) {
    float total = bias ? bias[i % s.features] : 0;
    for (int part = 0; part < parts; ++part) total += sums[i * parts + part];
    y[i] = total;
  }
}

const char* message(cudaError_t status) {
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

const char* prepare(const LockstepCall* call, LockstepPlan* plan) {
  plan->workspace_bytes = call->outputs[0].count * parts * sizeof(float);
  return nullptr;
}

const char* linear(const LockstepRun* run) {
  const LockstepCall& call = *run->call;
  const Sizes sizes{call.outputs[0].count, call.inputs[1].shape[0], call.inputs[1].shape[1]};
  const auto input = [&](int port) {
    return port < call.input_count ? static_cast<const float*>(run->inputs[port]) : nullptr;
  };
  const auto stream = static_cast<cudaStream_t>(run->stream);
  const auto blocks = unsigned(std::min<int64_t>(sizes.outputs * parts / block_size + 1, 4096));
  auto* sums = static_cast<float*>(run->workspace);
  partial_sums<<<blocks, block_size, 0, stream>>>(input(0), input(1), sums, sizes);
  add_parts<<<blocks, block_size, 0, stream>>>(sums, input(2), static_cast<float*>(run->outputs[0]),
                                               sizes);
  return message(cudaGetLastError());
}

const char* synchronize(void* stream) {
  return message(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)));
}

const char* copy(void* stream, const void* source, void* destination, size_t bytes) {
  const char* error = message(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault,
                                              static_cast<cudaStream_t>(stream)));
  return error ? error : synchronize(stream);
}

const LockstepDevice device{
    .open =
        [](void** stream) {
          cudaStream_t created = nullptr;
          const char* error = message(cudaStreamCreate(&created));
          *stream = created;
          return error;
        },
    .close = [](void* stream) { cudaStreamDestroy(static_cast<cudaStream_t>(stream)); },
    .allocate = [](void*, size_t bytes,
                   void** memory) { return message(cudaMalloc(memory, bytes)); },
    .deallocate = [](void*, void* memory) { cudaFree(memory); },
    .upload = copy,
    .download = copy,
    .synchronize = synchronize,
};

const LockstepKernel kernel{
    .op = "linear", .op_version = 1, .name = "split", .prepare = prepare, .run = linear};

}  // namespace

const LockstepBackend* lockstep_plugin() {
  static const LockstepBackend backend{.version = LOCKSTEP_PLUGIN_VERSION,
                                       .name = "cuda-example",
                                       .description = "the first CUDA device",
                                       .kernels = &kernel,
                                       .kernel_count = 1,
                                       .device = &device};
  return &backend;
}
