#include "harness/diff/value_sample.hpp"

#include <algorithm>
#include <cmath>

#include "harness/compare/diagnose.hpp"
#include "harness/diff/golden/sketch_errors.hpp"
#include "harness/tensors/tensor_reader.hpp"

namespace lockstep {
namespace {

/// The `k`th place among `size`. It depends on nothing else, so every tensor gets the same.
int64_t sampled_place(size_t k, int64_t size) {
  uint64_t bits = (k + 1) * 0x9E3779B97F4A7C15 + uint64_t(size);
  for (int round = 0; round < 3; ++round) bits = (bits ^ bits >> 31) * 0xD6E8FEB86659FD93;
  return int64_t((bits >> 8) % uint64_t(size));
}

/// The sum of two must be finite. NaN, infinities and masks' fillers are then alike.
float tamed(double value) {
  return std::isnan(value) ? 1e30F : float(std::clamp(value, -1e30, 1e30));
}

float sample_distance(const ValueSample::Values& a, const ValueSample::Values& b) {
  constexpr size_t lanes = 32;
  float sum = 0;
  float used = 0;
  for (size_t first = 0; first < a.size(); first += lanes) {
    std::array<float, lanes> terms{};
    int not_zero = 0;
    for (size_t i = 0; i < lanes; ++i) {
      const float size = std::abs(a[first + i]) + std::abs(b[first + i]);
      terms[i] = std::abs(a[first + i] - b[first + i]) / (size + 1e-37F);
      not_zero += int(size > 0);
    }
    for (size_t half = lanes / 2; half > 0; half /= 2) {
      for (size_t i = 0; i < half; ++i) terms[i] += terms[i + half];
    }
    sum += terms[0];
    used += float(not_zero);
    if (sum > 0.5F * std::max(used, 24.0F)) break;
  }
  return sum / std::max(used, 1.0F);
}

}  // namespace

ValueSample::ValueSample(const DumpTensor& tensor) : shape_(tensor.shape), sizes_(tensor.shape) {
  std::erase(sizes_, 1);
  std::ranges::sort(sizes_);
  const int64_t count = tensor.count();
  if (count == 0) return;
  std::vector<std::pair<int64_t, float*>> wanted;
  for (size_t k = 0; k < length; ++k) {
    wanted.emplace_back(count <= int64_t(length) ? int64_t(k) % count : sampled_place(k, count),
                        &flat_[k]);
    // Axes of one size get one index, so it does not matter which is which.
    int64_t place = 0;
    for (const int64_t size : shape_) place = place * size + sampled_place(k, size);
    wanted.emplace_back(place, &permuted_[k]);
  }
  std::ranges::sort(wanted);  // a compressed tensor is slow to go back in
  TensorReader reader(tensor);
  std::vector<double> piece;
  int64_t first = 0;
  for (const auto& [place, value] : wanted) {
    if (place >= first + std::ssize(piece)) {
      first = place;
      piece.resize(std::min<int64_t>(256, count - first));
      reader.read(first, piece);
    }
    *value = tamed(piece[place - first]);
  }
  varies_ = count == 1 ? flat_[0] != std::round(flat_[0])
                       : std::ranges::count(flat_, flat_[0]) < int64_t(length);
}

float ValueSample::distance(const ValueSample& other) const {
  const bool same_sizes = sizes_ == other.sizes_;
  const float reshaped = shape_ == other.shape_ ? 0 : same_sizes ? 1e-5F : 2e-5F;
  const float flat = sample_distance(flat_, other.flat_) + reshaped;
  if (!same_sizes || sizes_.size() < 2 || flat < 0.25F) return flat;
  // A square matrix gives only its diagonal, which may be the same in many.
  if (std::ranges::count(permuted_, permuted_[0]) == int64_t(length)) return flat;
  return std::min(flat, sample_distance(permuted_, other.permuted_) + 3e-5F);
}

bool same_values(const DumpTensor& a, const DumpTensor& b) {
  constexpr int64_t block = 1 << 13;
  if (a.count() != b.count()) return false;
  if (a.sketch || b.sketch) return a.sketch ? has_sketched_values(a, b) : has_sketched_values(b, a);
  std::array readers{TensorReader(a), TensorReader(b)};
  std::array<std::vector<double>, 2> values;
  for (int64_t first = 0; first < a.count(); first += block) {
    for (size_t side = 0; side < 2; ++side) {
      values[side].resize(std::min(block, a.count() - first));
      readers[side].read(first, values[side]);
    }
    if (!std::ranges::equal(values[0], values[1], same_number)) return false;
  }
  return true;
}

}  // namespace lockstep
