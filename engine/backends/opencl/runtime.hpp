// Errors, ownership and the choice of a device, over OpenCL's C interface.
#pragma once

#include <CL/cl.h>

#include <memory>
#include <string>
#include <string_view>

namespace lockstep::opencl {

/// Throws BackendError unless `status` is success.
void check(cl_int status, std::string_view action);

/// Calls a clCreate function, and gives its result an owner that releases it.
template <class Release, class Create, class... Args>
auto create(std::string_view action, Release release, Create function, Args... arguments) {
  cl_int status = CL_SUCCESS;
  auto* handle = function(arguments..., &status);
  check(status, action);
  return std::shared_ptr<std::remove_pointer_t<decltype(handle)>>(handle, release);
}

/// Calls a clGetInfo function whose answer is text.
template <class Query, class... Args>
std::string query_text(Query query, Args... arguments) {
  size_t size = 0;
  check(query(arguments..., 0, nullptr, &size), "a query");
  std::string text(size, '\0');
  check(query(arguments..., size, text.data(), nullptr), "a query");
  return text.substr(0, text.find('\0'));
}

using Event = std::shared_ptr<_cl_event>;

/// The device's time at one moment, such as CL_PROFILING_COMMAND_END, of a finished command.
double seconds_at(const Event& event, cl_profiling_info moment);

/// The first GPU, or else the first device, among those whose name contains the value of
/// LOCKSTEP_OPENCL_DEVICE. Throws Unavailable if there is none.
cl_device_id choose_device();

bool is_gpu(cl_device_id device);

}  // namespace lockstep::opencl
