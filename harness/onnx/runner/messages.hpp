// What `lockstep` and the program that hosts ONNX Runtime send each other, through files. Both come
// from one build, so a message is only its strings, each after its length.
#pragma once

#include <cstdint>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace lockstep::runner {

constexpr const char* format = "lockstep-onnxruntime 1";
/// The exit code when the library, the provider or the model cannot be loaded.
constexpr int cannot_load = 3;

struct WireTensor {
  std::string name;
  int64_t type = 0;  ///< As ONNX numbers them.
  std::vector<int64_t> shape;
  std::string bytes;

  void fields(auto& archive) { archive(name, type, shape, bytes); }
};

struct Request {
  std::vector<std::string> libraries;  ///< The first that loads is used.
  std::string provider;
  std::vector<std::string> option_keys;
  std::vector<std::string> option_values;
  int64_t threads = 0;
  std::string model_file;
  /// If it is not empty, it runs in the file's place and is not optimised.
  std::string exposed_model;
  std::vector<WireTensor> inputs;
  std::vector<std::string> outputs;

  void fields(auto& archive) {
    archive(libraries, provider, option_keys, option_values, threads, model_file, exposed_model,
            inputs, outputs);
  }
};

struct Reply {
  std::string version;
  std::vector<WireTensor> outputs;
  /// Each kernel that ran, under its node's name, and the provider that ran it.
  std::vector<std::string> kernels;
  std::vector<std::string> providers;

  void fields(auto& archive) { archive(version, outputs, kernels, providers); }
};

/// Reads or writes, so that each message lists its fields once.
class Archive {
 public:
  enum Direction : uint8_t { reading, writing };

  Archive(const std::string& file, Direction direction)
      : file_(file),
        direction_(direction),
        stream_(file, std::ios::binary | (direction == reading ? std::ios::in : std::ios::out)) {}

  template <class Message>
  void transfer(Message& message) {
    std::string version = format;
    item(version);
    if (version != format) throw std::runtime_error(file_ + " is from another version");
    message.fields(*this);
    stream_.flush();
    check();
  }
  void operator()(auto&... fields) { (item(fields), ...); }

 private:
  void check() const {
    if (!stream_) throw std::runtime_error("cannot exchange tensors through " + file_);
  }
  void bytes(void* data, size_t size) {
    if (direction_ == reading) stream_.read(static_cast<char*>(data), std::streamsize(size));
    if (direction_ == writing) stream_.write(static_cast<char*>(data), std::streamsize(size));
    check();
  }
  void length(auto& list) {
    auto size = int64_t(list.size());
    item(size);
    list.resize(size);
  }
  void item(int64_t& number) { bytes(&number, sizeof number); }
  void item(WireTensor& tensor) { tensor.fields(*this); }
  void item(std::string& text) {
    length(text);
    bytes(text.data(), text.size());
  }
  template <class T>
  void item(std::vector<T>& list) {
    length(list);
    for (T& element : list) item(element);
  }

  std::string file_;
  Direction direction_;
  std::fstream stream_;
};

}  // namespace lockstep::runner
