#include "harness/check/rig.hpp"

#include <algorithm>
#include <cstring>

namespace lockstep {
namespace {

constexpr size_t guard_bytes = 256;
// NaN spoils a kernel that reads too far. Outputs have another guard, so that copying one guard
// over another shows.
constexpr std::byte input_guard{0xFF};
constexpr std::byte output_guard{0xA5};

}  // namespace

Stored encode_inputs(const Call& call, const Inputs& values) {
  Stored stored;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    Bytes& bytes = stored.emplace_back(call.inputs[i].bytes());
    info(call.inputs[i].dtype).encode(values[i].values, bytes.data());
  }
  return stored;
}

Rig::Rig(Backend& backend, const Call& call, Plan plan, bool guard_zones)
    : backend_(backend),
      plan_(std::move(plan)),
      // A device's memory may be a handle, to which no offset can be added.
      before_(guard_zones && dynamic_cast<HostBackend*>(&backend) ? guard_bytes : 0),
      after_(guard_zones ? guard_bytes : 0) {
  const OpDef& op = find_op(call.op);
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const bool updated = std::ranges::count(op.outputs, op.inputs[i].name, &Port::name) > 0;
    inputs_.push_back(add(op.inputs[i].name, call.inputs[i].bytes(), updated));
  }
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const int updated = op.updated_input(i);
    buffer_of_output_.push_back(updated < 0 ? buffers_.size() : updated);
    outputs_.push_back(updated < 0 ? add(op.outputs[i].name, call.outputs[i].bytes(), true)
                                   : inputs_[updated]);
  }
  workspace_ = add("workspace", plan_.workspace_bytes, true);
}

void* Rig::add(std::string name, size_t size, bool writable) {
  Watched& watched = buffers_.emplace_back(
      Watched{std::move(name), size, writable,
              Bytes(before_ + size + after_, writable ? output_guard : input_guard)});
  if (watched.sent.empty()) return nullptr;
  watched.buffer = backend_.allocate(watched.sent.size());
  return static_cast<std::byte*>(watched.buffer.get()) + before_;
}

void Rig::load(const Stored& inputs, Garbage garbage) {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    Watched& watched = buffers_[i];
    if (!watched.buffer) continue;
    std::byte* contents = watched.sent.data() + before_;
    if (i < inputs.size()) {
      std::ranges::copy(inputs[i], contents);
    } else {
      std::fill_n(contents, watched.size, std::byte(garbage));
    }
    backend_.upload(watched.sent, watched.buffer.get());
  }
}

void Rig::run() {
  plan_.run({inputs_, outputs_, workspace_});
  backend_.synchronize();
}

Bytes Rig::inspect(const Watched& watched, Judgement& judgement) const {
  if (!watched.buffer) return {};
  Bytes now(watched.sent.size());
  backend_.download(watched.buffer.get(), now);
  const auto report = [&](size_t start, size_t length, std::string_view finding) {
    if (std::memcmp(now.data() + start, watched.sent.data() + start, length) == 0) return;
    judgement.fail(fmt::format("{}: the kernel {}", watched.name, finding));
  };
  report(0, before_, "wrote before its start");
  report(before_ + watched.size, after_, "wrote past its end");
  if (!watched.writable) report(before_, watched.size, "changed this input");
  return now;
}

Stored Rig::collect(Judgement& judgement) const {
  Stored outputs(buffer_of_output_.size());
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const Bytes now = inspect(buffers_[i], judgement);
    const auto port = std::ranges::find(buffer_of_output_, i);
    if (port == buffer_of_output_.end()) continue;
    outputs[port - buffer_of_output_.begin()].assign(now.data() + before_,
                                                     now.data() + before_ + buffers_[i].size);
  }
  return outputs;
}

Stored Rig::run_on(const Stored& inputs, Garbage garbage, Judgement& judgement) {
  load(inputs, garbage);
  run();
  return collect(judgement);
}

}  // namespace lockstep
