// lockstep-onnxruntime FOLDER: runs the request in that folder on ONNX Runtime, and leaves a reply.
//
// It is a program of its own because ONNX Runtime's builds often need a newer libstdc++ than the
// one that `lockstep` has already loaded, and so that a crash in it is a finding and not our end.

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <iostream>

#include "harness/onnx/runner/messages.hpp"

namespace lockstep::runner {
namespace {

/// Positions in ONNX Runtime's table of functions, `OrtApi`. The table only ever grows, so these
/// serve every version, and no header is needed to build.
enum Function : uint8_t {
  get_error_message = 2,
  create_env = 3,
  disable_telemetry_events = 6,
  create_session = 7,
  create_session_from_array = 8,
  run_session = 9,
  create_session_options = 10,
  enable_profiling = 14,
  set_graph_optimization_level = 23,
  set_intra_op_threads = 24,
  create_tensor_with_data = 49,
  get_tensor_data = 51,
  get_element_type = 60,
  get_dimension_count = 61,
  get_dimensions = 62,
  get_type_and_shape = 65,
  create_cpu_memory_info = 69,
  get_default_allocator = 78,
  end_profiling = 110,
  get_available_providers = 125,
  add_config_entry = 130,
  append_tensorrt = 170,
  create_tensorrt_options = 171,
  append_cuda = 204,
  create_cuda_options = 205,
  append_provider = 216,
  append_dnnl = 239,
  create_dnnl_options = 240,
};
constexpr uint32_t api_version = 15;  // the first with all of those
constexpr int log_errors_only = 3;

/// Every object is a pointer to us. None is released, since the process ends after one run.
using Handle = void*;

class Runtime {
 public:
  explicit Runtime(const std::vector<std::string>& candidates) {
    std::string reason;
    for (const std::string& candidate : candidates) {
      library_ = dlopen(candidate.c_str(), RTLD_NOW);
      if (library_) break;
      if (reason.empty()) reason = dlerror();
    }
    if (!library_) throw std::runtime_error(reason + "; set LOCKSTEP_ONNXRUNTIME to its library");
    struct Base {
      void* const* (*table)(uint32_t version);
      const char* (*version)();
    };
    const auto base = reinterpret_cast<const Base* (*)()>(symbol("OrtGetApiBase"));
    if (!base) throw std::runtime_error("that library is not ONNX Runtime");
    version = base()->version();
    table_ = base()->table(api_version);
    if (!table_) throw std::runtime_error("version " + version + " is older than 1.15");
  }

  void* symbol(const std::string& name) const { return dlsym(library_, name.c_str()); }

  /// The arguments' types must be exactly the function's.
  template <class... Args>
  void call(void* function, Args... arguments) const {
    Handle status = reinterpret_cast<Handle (*)(Args...)>(function)(arguments...);
    if (!status) return;
    throw std::runtime_error(
        reinterpret_cast<const char* (*)(Handle)>(table_[get_error_message])(status));
  }
  template <class... Args>
  void operator()(int function, Args... arguments) const {
    call(table_[function], arguments...);
  }
  /// For a function whose last argument receives its result.
  template <class Result = Handle, class... Args>
  Result get(int function, Args... arguments) const {
    Result result{};
    (*this)(function, arguments..., &result);
    return result;
  }

  std::string version;

 private:
  void* library_ = nullptr;
  void* const* table_ = nullptr;
};

std::vector<const char*> pointers_to(const std::vector<std::string>& texts) {
  std::vector<const char*> pointers;
  pointers.reserve(texts.size());
  for (const std::string& text : texts) pointers.push_back(text.c_str());
  return pointers;
}

/// "CUDAExecutionProvider" becomes "CUDA".
std::string short_name(const std::string& provider) {
  return provider.substr(0, provider.find("ExecutionProvider"));
}

/// The library's spelling of the provider's name.
std::string find_provider(const Runtime& ort, const std::string& wanted) {
  char** names = nullptr;
  int count = 0;
  ort(get_available_providers, &names, &count);
  const auto folded = [](unsigned char c) { return std::tolower(c); };
  std::string known;
  for (int i = 0; i < count; ++i) {
    std::string name = short_name(names[i]);
    if (std::ranges::equal(name, short_name(wanted), {}, folded, folded)) return name;
    known += (i > 0 ? ", " : "") + name;
  }
  throw std::runtime_error("this build has no provider " + wanted + "; it has " + known);
}

void choose_provider(const Runtime& ort, const Request& request, Handle options) {
  const std::string name = find_provider(ort, request.provider);
  const auto keys = pointers_to(request.option_keys);
  const auto values = pointers_to(request.option_values);
  const auto with_own_options = [&](Function create, Function append) {
    Handle own = ort.get(create);
    ort(create + 1, own, keys.data(), values.data(), keys.size());  // its Update function
    ort(append, options, own);
  };
  if (name == "CUDA") return with_own_options(create_cuda_options, append_cuda);
  if (name == "Tensorrt") return with_own_options(create_tensorrt_options, append_tensorrt);
  if (name == "Dnnl") return with_own_options(create_dnnl_options, append_dnnl);
  const bool takes_none = name == "CPU" || name == "ROCM" || name == "MIGraphX";
  if (takes_none && !keys.empty()) throw std::runtime_error(name + " takes no provider options");
  if (name == "CPU") return;
  void* exported = ort.symbol("OrtSessionOptionsAppendExecutionProvider_" + name);
  if (takes_none && exported) return ort.call(exported, options, /*device*/ 0);
  // These are asked for in capitals, though they are not listed so.
  std::string spelled = name;
  if (name == "Xnnpack" || name == "Dml" || name == "Azure") {
    for (char& c : spelled) c = char(std::toupper(c));
  }
  ort(append_provider, options, spelled.c_str(), keys.data(), values.data(), keys.size());
}

Handle open_session(const Runtime& ort, const Request& request, const std::string& folder) {
  Handle environment = ort.get(create_env, log_errors_only, "lockstep");
  ort(disable_telemetry_events, environment);
  Handle options = ort.get(create_session_options);
  ort(set_intra_op_threads, options, int(request.threads));
  ort(enable_profiling, options, (folder + "/profile").c_str());
  choose_provider(ort, request, options);
  if (request.exposed_model.empty()) {
    return ort.get(create_session, environment, request.model_file.c_str(), options);
  }
  ort(set_graph_optimization_level, options, 0);
  ort(add_config_entry, options, "session.model_external_initializers_file_folder_path",
      std::filesystem::path(request.model_file).parent_path().c_str());
  return ort.get(create_session_from_array, environment, request.exposed_model.data(),
                 request.exposed_model.size(), options);
}

WireTensor read_output(const Runtime& ort, const std::string& name, Handle value) {
  constexpr std::array<size_t, 17> widths{0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8, 0, 0, 2};
  Handle info = ort.get(get_type_and_shape, value);
  WireTensor tensor{name, ort.get<int>(get_element_type, info),
                    std::vector<int64_t>(ort.get<size_t>(get_dimension_count, info))};
  ort(get_dimensions, info, tensor.shape.data(), tensor.shape.size());
  size_t bytes = widths.at(tensor.type);
  for (const int64_t size : tensor.shape) bytes *= size;
  if (bytes > 0) tensor.bytes.assign(ort.get<char*>(get_tensor_data, value), bytes);
  return tensor;
}

/// The string that follows `key` in a line of the profile, which is not always valid JSON.
std::string value_after(const std::string& line, const std::string& key) {
  const size_t at = line.find('"' + key + '"');
  if (at == std::string::npos) return "";
  const size_t start = line.find('"', at + key.size() + 2) + 1;
  return line.substr(start, line.find('"', start) - start);
}

/// A provider silently leaves nodes to the processor, and only the profile tells which.
void read_placement(const Runtime& ort, Handle session, Reply& reply) {
  std::ifstream profile(ort.get<char*>(end_profiling, session, ort.get(get_default_allocator)));
  for (std::string line; std::getline(profile, line);) {
    const std::string name = value_after(line, "name");
    const std::string provider = value_after(line, "provider");
    if (provider.empty() || !name.ends_with("_kernel_time")) continue;
    reply.kernels.push_back(name.substr(0, name.rfind("_kernel_time")));
    reply.providers.push_back(short_name(provider));
  }
}

Reply run(const Runtime& ort, Handle session, Request& request) {
  Handle memory = ort.get(create_cpu_memory_info, 0, 0);
  std::vector<const char*> names;
  std::vector<Handle> inputs;
  for (WireTensor& input : request.inputs) {
    names.push_back(input.name.c_str());
    inputs.push_back(ort.get(create_tensor_with_data, memory, input.bytes.data(),
                             input.bytes.size(), input.shape.data(), input.shape.size(),
                             int(input.type)));
  }
  std::vector<Handle> outputs(request.outputs.size());
  ort(run_session, session, Handle{}, names.data(), inputs.data(), inputs.size(),
      pointers_to(request.outputs).data(), outputs.size(), outputs.data());
  Reply reply{.version = ort.version};
  for (size_t i = 0; i < outputs.size(); ++i) {
    reply.outputs.push_back(read_output(ort, request.outputs[i], outputs[i]));
  }
  read_placement(ort, session, reply);
  return reply;
}

int serve(const std::string& folder) {
  int failure = cannot_load;
  try {
    Request request;
    Archive(folder + "/request", Archive::reading).transfer(request);
    const Runtime ort(request.libraries);
    Handle session = open_session(ort, request, folder);
    failure = 1;
    Reply reply = run(ort, session, request);
    failure = cannot_load;
    Archive(folder + "/reply", Archive::writing).transfer(reply);
    return 0;
  } catch (const std::exception& error) {
    std::string message = error.what();
    std::ranges::replace(message, '\n', ' ');
    std::cout << message << std::flush;
    // Some kernels refuse their attributes only when they run, and under a general status.
    return message.find("not supported") == std::string::npos ? failure : cannot_load;
  }
}

}  // namespace
}  // namespace lockstep::runner

// The library's own clean-up is skipped, since its objects are still alive.
int main(int count, char** arguments) {
  std::_Exit(count == 2 ? lockstep::runner::serve(arguments[1]) : 2);
}
