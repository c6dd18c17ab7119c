#include "harness/compare/envelope.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <future>
#include <numeric>

#include "engine/backends/ref/ref.hpp"
#include "engine/base/hash.hpp"
#include "engine/core/machine.hpp"
#include "engine/core/random.hpp"

namespace lockstep {
namespace {

// With 8, an envelope is too often underestimated where Adam turns noise into whole steps.
constexpr uint32_t noisy_runs = 16;

void add_noise(Expected& output, DType stored, bool tf32, Random& random) {
  const double amplitude = std::sqrt(3.0) * unit_roundoff(DType::f32);  // for a variance of 1
  const uint32_t salt = random.word();
  const DTypeInfo& type = info(stored);
  constexpr int64_t batch = 256;
  std::array<double, batch> values;
  std::array<double, batch> draws;
  for (int64_t first = 0; first < output.count(); first += batch) {
    const std::span elements(&output[first], std::min(batch, output.count() - first));
    std::ranges::transform(elements, values.begin(), &Approx::value);
    // Equal results get equal noise, as they get equal rounding errors from a real kernel.
    draws_by_value({values.data(), elements.size()}, salt, draws);
    if (type.bytes == 2) type.round({values.data(), elements.size()});
    for (size_t i = 0; i < elements.size(); ++i) {
      Approx& element = elements[i];
      if (tf32) element = on_tensor_cores(element, true);
      // Noise of f32's size would seldom survive a rounding to 16 bits, which may go either way.
      const bool rounds = type.bytes == 2 && (element.variance > 0 || values[i] != element.value);
      if (element.variance == 0 && !rounds) continue;
      const double reach =
          amplitude * std::sqrt(element.variance) + (rounds ? 2 * type.half_ulp(element.value) : 0);
      element.value += reach * draws[i];
    }
  }
  // A tie may rightly go either way.
  for (int64_t i = 0; i < std::ssize(output.tied_with); ++i) {
    if (output.tied_with[i] != i && random.below(2) == 0) {
      std::swap(output[i], output[output.tied_with[i]]);
    }
  }
}

/// Until they are finished, the envelopes' elements hold mean squared deviations.
void add_deviations(OracleRuns& oracle, const std::vector<Snapshot>& noisy) {
  oracle.envelopes.resize(noisy.size());
  for (size_t pass = 0; pass < noisy.size(); ++pass) {
    oracle.envelopes[pass].resize(noisy[pass].tensors.size());
    for (size_t t = 0; t < noisy[pass].tensors.size(); ++t) {
      const Tensor& exact = oracle.clean[pass].tensors[t].tensor;
      std::vector<double>& squares = oracle.envelopes[pass][t].elements;
      squares.resize(exact.count());
      for (int64_t i = 0; i < exact.count(); ++i) {
        const double deviation = noisy[pass].tensors[t].tensor[i] - exact[i];
        squares[i] += deviation * deviation / noisy_runs;
      }
    }
  }
}

void finish(Envelope& envelope, const Shape& shape) {
  std::vector<double>& squares = envelope.elements;
  envelope.whole = std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0));
  const size_t length = shape.empty() ? 1 : shape.back();
  for (size_t first = 0; first < squares.size(); first += length) {
    const std::span<double> row(&squares[first], length);
    const double mean = std::accumulate(row.begin(), row.end(), 0.0) / double(length);
    for (double& element : row) element = std::sqrt(std::max(element, mean));
  }
}

}  // namespace

std::optional<std::string> first_different(const Snapshot& a, const Snapshot& b) {
  for (size_t t = 0; t < a.tensors.size(); ++t) {
    if (!identical(a.tensors[t].tensor, b.tensors[t].tensor)) return a.tensors[t].name;
  }
  return std::nullopt;
}

OracleRuns run_oracle(const std::function<std::vector<Snapshot>(Backend&)>& run, bool tf32) {
  // Only a few at once, since each holds every tensor of every pass.
  const auto at_once = size_t(std::min(thread_count(), 4));
  const int threads_each = thread_count() / int(at_once);
  const auto run_with_noise = [&](uint32_t seed) {
    const ThreadCount share(threads_each);
    Random random(seed, stream_named("noise"));
    ReferenceBackend backend(
        [&](Expected& output, DType stored) { add_noise(output, stored, tf32, random); });
    return run(backend);
  };
  ReferenceBackend reference;
  OracleRuns oracle{.clean = run(reference)};

  std::deque<std::future<std::vector<Snapshot>>> running;
  for (uint32_t started = 0; started < noisy_runs || !running.empty(); running.pop_front()) {
    while (started < noisy_runs && running.size() < at_once) {
      running.push_back(std::async(std::launch::async, run_with_noise, started++));
    }
    add_deviations(oracle, running.front().get());
  }
  for (size_t pass = 0; pass < oracle.clean.size(); ++pass) {
    for (size_t t = 0; t < oracle.clean[pass].tensors.size(); ++t) {
      finish(oracle.envelopes[pass][t], oracle.clean[pass].tensors[t].tensor.shape);
    }
  }
  return oracle;
}

Expected within_envelope(const Shape& shape, std::span<const double> values,
                         std::span<const double> envelope) {
  Expected expected(shape);
  for (int64_t i = 0; i < expected.count(); ++i) {
    const double scale = envelope[i] / unit_roundoff(DType::f32);
    expected[i] = {values[i], scale * scale, scale};
  }
  return expected;
}

}  // namespace lockstep
