// The fixed tolerances of other projects' test suites, to score them on the same outputs.
#pragma once

#include <array>
#include <string_view>

#include "harness/run/call_check.hpp"

namespace lockstep {

constexpr std::array<std::string_view, 3> peer_names{"pytorch", "onnx", "ggml"};

template <class T>
using PerPeer = std::array<T, peer_names.size()>;

/// Which of them would fail these outputs. Each is given the oracle's values, and may pass a NaN or
/// an infinity where the oracle has the same.
PerPeer<bool> peers_reject(const Trial& trial, const std::vector<Tensor>& outputs);

}  // namespace lockstep
