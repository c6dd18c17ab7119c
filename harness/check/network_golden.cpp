#include "harness/check/network_golden.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>
#include <future>

#include "engine/backends/ref/ref.hpp"
#include "engine/core/hash.hpp"
#include "engine/core/machine.hpp"
#include "engine/core/random.hpp"
#include "harness/check/golden_file.hpp"

namespace lockstep {
namespace {

// With 8, an envelope is too often underestimated where Adam turns noise into whole steps.
constexpr uint32_t noisy_runs = 16;
constexpr int64_t max_samples = 32;
constexpr int64_t summaries = 2;  // the norm and the signed sum, which come before the samples

/// The flat indices of a tensor's samples. The first and last elements are always among them.
std::vector<int64_t> sample_indices(const NamedTensor& named) {
  const int64_t count = named.tensor.count();
  Random random(0, stream_named(named.name));
  std::vector<int64_t> indices(std::min(count, max_samples));
  for (int64_t i = 1; i < std::ssize(indices); ++i) {
    indices[i] = count <= max_samples ? i : random.below(count);
  }
  indices.back() = count - 1;
  return indices;
}

/// The norm, a sum with seeded random signs, and the samples. The signed sum moves by about the
/// norm of any error, so an error in any element shows.
std::vector<double> sketch(const NamedTensor& named) {
  Random random(1, stream_named(named.name));
  double squares = 0;
  double signed_sum = 0;
  uint32_t signs = 0;
  for (int64_t i = 0; i < named.tensor.count(); ++i) {
    signs = i % 32 == 0 ? random.word() : signs >> 1;
    squares += named.tensor[i] * named.tensor[i];
    signed_sum += (signs & 1 ? 1 : -1) * named.tensor[i];
  }
  std::vector<double> entries{std::sqrt(squares), signed_sum};
  for (const int64_t i : sample_indices(named)) entries.push_back(named.tensor[i]);
  return entries;
}

/// `deviations` holds each element's mean squared deviation over the noisy runs.
std::vector<double> envelope(const NamedTensor& named, const std::vector<double>& deviations) {
  const auto total = [&](int64_t first, int64_t count) {
    double result = 0;
    for (int64_t i = first; i < first + count; ++i) result += deviations[i];
    return result;
  };
  // Real errors may share a sign, as our noise does not, so the norm gets the whole deviation too.
  std::vector<double> entries(summaries, std::sqrt(total(0, named.tensor.count())));
  const int64_t row = named.tensor.shape.empty() ? 1 : named.tensor.shape.back();
  for (const int64_t i : sample_indices(named)) {
    entries.push_back(std::sqrt(std::max(deviations[i], total(i / row * row, row) / double(row))));
  }
  return entries;
}

std::vector<Snapshot> run_with_noise(const NetworkCase& test, uint32_t run) {
  Random random(run, stream_named("noise"));
  const double amplitude = std::sqrt(3.0) * unit_roundoff(DType::f32);  // for a variance of 1
  ReferenceBackend backend([&](Expected& output) {
    const uint32_t salt = random.word();
    for (Approx& element : output.values) {
      if (element.variance == 0) continue;
      // Equal results get equal noise, as they get equal rounding errors from a real kernel.
      const auto bits = std::bit_cast<uint64_t>(element.value);
      Random own(uint32_t(bits), uint32_t(bits >> 32), salt);
      element.value += amplitude * std::sqrt(element.variance) * own.uniform(-1, 1);
    }
    // A tie may honestly go either way.
    for (int64_t i = 0; i < std::ssize(output.tied_with); ++i) {
      if (output.tied_with[i] != i && random.below(2) == 0) {
        std::swap(output[i], output[output.tied_with[i]]);
      }
    }
  });
  return NetworkRun(backend, test).run_all();
}

Comparison compare_sketch(const NamedTensor& named, const Tensor& stored, int64_t first,
                          int64_t count, const std::vector<double>& actual) {
  Expected expected({count});
  for (int64_t i = 0; i < count; ++i) {
    const double scale = stored(1, first + i) / unit_roundoff(DType::f32);
    expected[i] = {stored(0, first + i), scale * scale, scale};
  }
  const DType dtype = named.tensor.dtype;
  const Tensor entries({first < summaries ? DType::f64 : dtype, {count}},
                       {actual.begin() + first, actual.begin() + first + count});
  return compare(expected, entries,
                 dtype == DType::f64 ? golden_roundoff : unit_roundoff(DType::f32),
                 Regime::envelope);
}

Judgement judge_tensor(const std::string& pass, const NamedTensor& named, const Group& entry) {
  const std::vector<double> actual = sketch(named);
  const Tensor& stored = stored_tensor(entry, pass, named.name, {2, std::ssize(actual)});
  Judgement judgement;
  Comparison samples =
      compare_sketch(named, stored, summaries, std::ssize(actual) - summaries, actual);
  samples.worst = position_of(sample_indices(named)[samples.worst[0]], named.tensor.shape);
  judgement.add("samples of " + named.name, samples);
  Comparison whole = compare_sketch(named, stored, 0, summaries, actual);
  whole.finding = "they differ, though the samples agree";
  judgement.add("[norm, signed sum] of " + named.name, whole);
  judgement.tensor = named.name;
  return judgement;
}

}  // namespace

Group record(const NetworkCase& test) {
  ReferenceBackend backend;
  const std::vector<Snapshot> clean = NetworkRun(backend, test).run_all();
  std::map<const NamedTensor*, std::vector<double>> deviations;
  const auto at_once =
      uint32_t(std::min(thread_count(), 4));  // each holds every tensor of every pass
  std::deque<std::future<std::vector<Snapshot>>> running;
  for (uint32_t started = 0; started < noisy_runs || !running.empty(); running.pop_front()) {
    while (started < noisy_runs && running.size() < at_once) {
      running.push_back(std::async(std::launch::async, run_with_noise, std::cref(test), started++));
    }
    const std::vector<Snapshot> noisy = running.front().get();
    for (size_t pass = 0; pass < clean.size(); ++pass) {
      for (size_t t = 0; t < clean[pass].tensors.size(); ++t) {
        const Tensor& exact = clean[pass].tensors[t].tensor;
        std::vector<double>& squares = deviations[&clean[pass].tensors[t]];
        squares.resize(exact.count());
        for (int64_t i = 0; i < exact.count(); ++i) {
          const double deviation = noisy[pass].tensors[t].tensor[i] - exact[i];
          squares[i] += deviation * deviation / noisy_runs;
        }
      }
    }
  }

  Group entry;
  for (const Snapshot& snapshot : clean) {
    for (const NamedTensor& named : snapshot.tensors) {
      std::vector<double> rows = sketch(named);
      const std::vector<double> second_row = envelope(named, deviations[&named]);
      // NaN would match NaN, and the case would pass without checking anything.
      require(std::isfinite(float(rows[0])) && std::isfinite(second_row[0]),
              "{}: {} is not finite in {} of {}, so nothing could be checked", test.place,
              named.name, snapshot.pass, test.id);
      rows.insert(rows.end(), second_row.begin(), second_row.end());
      entry.groups[snapshot.pass].tensors[named.name] =
          Tensor({DType::f64, {2, std::ssize(second_row)}}, std::move(rows));
    }
  }
  return entry;
}

Judgement judge_snapshots(const std::vector<Snapshot>& snapshots, const Group& entry) {
  Judgement result;
  std::string last_good = "the input";
  int64_t later = 0;
  for (const Snapshot& snapshot : snapshots) {
    for (const NamedTensor& named : snapshot.tensors) {
      Judgement judgement = judge_tensor(snapshot.pass, named, entry);
      if (result.failed()) {
        later += judgement.failed();
      } else if (judgement.failed()) {
        result = std::move(judgement);
        result.details.insert(result.details.begin(),
                              fmt::format("first divergence: {} in {} (last good: {})", named.name,
                                          snapshot.pass, last_good));
      } else {
        result.used = std::max(result.used, judgement.used);
        if (is_real(named.tensor.dtype)) last_good = named.name;
      }
    }
  }
  if (later > 0) result.details.push_back(fmt::format("{} later tensors inherit the error", later));
  return result;
}

Judgement judge_reference(const NetworkCase& test, const Group& entry) {
  ReferenceBackend backend;
  return judge_snapshots(NetworkRun(backend, test).run_all(), entry);
}

}  // namespace lockstep
