// The cuda backend: cuBLAS and cuDNN rows, then the shared device kernels, all on one stream.

#include <cuda_runtime_api.h>

#include <algorithm>

#include "engine/backends/backends.hpp"
#include "engine/backends/cuda/vendor.hpp"
#include "engine/backends/device/device.hpp"
#include "engine/core/error.hpp"

namespace lockstep {

std::string_view device_program_fatbin();

namespace cuda {
namespace {

void check_runtime(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  fail<BackendError>("CUDA failed in {}: {}", action, cudaGetErrorString(status));
}

std::string version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

int driver_version() {
  int version = 0;
  cudaDriverGetVersion(&version);  // stays 0 without a driver
  return version;
}

/// The first visible device. CUDA_VISIBLE_DEVICES chooses another.
cudaDeviceProp find_device() {
  int count = 0;  // left unwritten when there is no driver
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorStubLibrary || driver_version() == 0) {
    fail<Unavailable>("no NVIDIA driver is installed");
  }
  if (status == cudaErrorInsufficientDriver) {
    fail<Unavailable>("the NVIDIA driver supports CUDA {}, but this build needs {}",
                      version_text(driver_version()), version_text(CUDART_VERSION));
  }
  if (status != cudaSuccess || count == 0) {
    fail<Unavailable>("no NVIDIA GPU can be used: {}", cudaGetErrorString(status));
  }
  cudaDeviceProp device{};
  check_runtime(cudaGetDeviceProperties(&device, 0), "describing the device");
  if (device.major * 10 + device.minor < 75) {
    fail<Unavailable>("{} has compute capability {}.{}, and 7.5 is needed", device.name,
                      device.major, device.minor);
  }
  return device;
}

class CudaBackend final : public DeviceBackend {
 public:
  CudaBackend() : DeviceBackend("cuda"), device_(find_device()) {
    cudaStream_t stream = nullptr;
    check_runtime(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
    stream_ = {stream, cudaStreamDestroy};
    cudaLibrary_t program = nullptr;
    check_runtime(cudaLibraryLoadData(&program, device_program_fatbin().data(), nullptr, nullptr, 0,
                                      nullptr, nullptr, 0),
                  "loading the kernels");
    program_ = {program, cudaLibraryUnload};

    cublas_ = create(cublasCreate, cublasDestroy, "starting");
    check(cublasSetStream(cublas_.get(), stream), "setting its stream");
    check(cublasSetMathMode(cublas_.get(), CUBLAS_DEFAULT_MATH), "refusing TF32");
    cudnn_ = create(cudnnCreate, cudnnDestroy, "starting");
    check(cudnnSetStream(cudnn_.get(), stream), "setting its stream");

    add_kernels(vendor_kernels({cublas_.get(), cudnn_.get()}));
    add_shared_kernels();
  }
  ~CudaBackend() override { cudaStreamSynchronize(stream_.get()); }

  std::map<std::string, std::string> describe() const override {
    int cublas_version = 0;
    check(cublasGetVersion(cublas_.get(), &cublas_version), "telling its version");
    return {{"device", device_.name},
            {"capability", fmt::format("{}.{}", device_.major, device_.minor)},
            {"driver", version_text(driver_version())},
            {"runtime", version_text(CUDART_VERSION)},
            {"cublas", std::to_string(cublas_version)},
            {"cudnn", std::to_string(cudnnGetVersion())}};
  }

  Buffer allocate(size_t bytes) override {
    void* memory = nullptr;
    check_runtime(cudaMalloc(&memory, bytes), fmt::format("allocating {} bytes", bytes));
    return {memory, cudaFree};
  }

  void upload(std::span<const std::byte> source, void* memory) override {
    // The source is pageable, so the driver has taken its own copy by the time this returns.
    check_runtime(cudaMemcpyAsync(memory, source.data(), source.size(), cudaMemcpyHostToDevice,
                                  stream_.get()),
                  "a copy to the device");
  }

  void download(void* memory, std::span<std::byte> destination) override {
    check_runtime(cudaMemcpyAsync(destination.data(), memory, destination.size(),
                                  cudaMemcpyDeviceToHost, stream_.get()),
                  "a copy from the device");
    synchronize();
  }

  void synchronize() override {
    check_runtime(cudaStreamSynchronize(stream_.get()), "waiting for the device");
  }

  Launcher launcher(const std::string& function) override {
    cudaKernel_t kernel = nullptr;
    check_runtime(cudaLibraryGetKernel(&kernel, program_.get(), function.c_str()),
                  "finding kernel " + function);
    return [this, kernel, function](int64_t groups, std::span<const DeviceArgument> arguments) {
      std::array<void*, max_device_arguments> addresses{};
      std::ranges::transform(arguments, addresses.begin(), [](const DeviceArgument& argument) {
        return const_cast<void*>(argument.address);
      });
      check_runtime(cudaLaunchKernel(kernel, dim3(unsigned(groups)), dim3(GROUP_SIZE),
                                     addresses.data(), 0, stream_.get()),
                    function);
    };
  }

 private:
  cudaDeviceProp device_;
  Owned<CUstream_st> stream_;
  Owned<CUlib_st> program_;
  Owned<cublasContext> cublas_;
  Owned<cudnnContext> cudnn_;
};

const Register<BackendDef> backend(BackendDef{
    "cuda", []() -> std::unique_ptr<Backend> { return std::make_unique<CudaBackend>(); }});

}  // namespace
}  // namespace cuda
}  // namespace lockstep
