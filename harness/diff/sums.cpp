#include "harness/diff/sums.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

#include "harness/compare/diagnose.hpp"

namespace lockstep {
namespace {

// Only values outside this range can be fillers. Masks start at -100; large positive values are
// more often real, such as the peak of a spectrum.
constexpr double ordinary_from = -64;
constexpr double ordinary_to = 8192;

// Every 64-bit processor has vectors of this width, and they keep up with the page cache.
using Lanes = double __attribute__((vector_size(16)));
using Bits = int64_t __attribute__((vector_size(16)));
constexpr size_t lanes = sizeof(Lanes) / sizeof(double);

Lanes where(Bits mask, Lanes x) { return std::bit_cast<Lanes>(mask & std::bit_cast<Bits>(x)); }
Lanes magnitude(Lanes x) { return where(Bits{} + INT64_MAX, x); }
Lanes larger(Lanes a, Lanes b) { return a > b ? a : b; }
Lanes smaller(Lanes a, Lanes b) { return a < b ? a : b; }

enum class Part : uint8_t { all, ordinary, large };

struct BlockSums {
  Sums sums;
  double largest_error;
  double least;  ///< Both are signed, but for the large part, where they are magnitudes.
  double most;
};

template <Part part>
BlockSums sum_block(std::span<const double> expected, std::span<const double> actual) {
  Lanes squares{};
  Lanes errors{};
  Lanes products{};
  Lanes largest_error{};
  Lanes least = Lanes{} + HUGE_VAL;
  Lanes most = -least;
  Bits nonzero{};
  for (size_t i = 0; i < expected.size(); i += lanes) {
    Lanes value;
    Lanes error;
    std::memcpy(&value, &expected[i], sizeof(Lanes));
    std::memcpy(&error, &actual[i], sizeof(Lanes));
    error -= value;
    if constexpr (part != Part::all) {
      const Bits ordinary = (value > ordinary_from) & (value < ordinary_to);
      value = where(part == Part::ordinary ? ordinary : ~ordinary, value);
      error = where(part == Part::ordinary ? ordinary : ~ordinary, error);
      least = smaller(least, magnitude(value) + where(ordinary, Lanes{} + HUGE_VAL));
      most = larger(most, magnitude(value));
    } else {
      least = smaller(least, value);
      most = larger(most, value);
    }
    nonzero -= value != 0;
    squares += value * value;
    errors += error * error;
    products += error * value;
    largest_error = larger(largest_error, magnitude(error));
  }
  return {{static_cast<long double>(nonzero[0] + nonzero[1]), squares[0] + squares[1],
           errors[0] + errors[1], products[0] + products[1]},
          std::max(largest_error[0], largest_error[1]),
          std::min(least[0], least[1]),
          std::max(most[0], most[1])};
}

/// Whether squaring it in a double neither overflows nor underflows.
bool moderate(double size) { return size == 0 || (size > 1e-140 && size < 1e140); }

}  // namespace

Sums& Sums::operator+=(const Sums& other) {
  count += other.count;
  expected_squares += other.expected_squares;
  error_squares += other.error_squares;
  error_times_expected += other.error_times_expected;
  return *this;
}

double Sums::scale() const { return count > 0 ? double(std::sqrt(expected_squares / count)) : 0; }

double Sums::relative_error() const {
  return error_squares == 0 ? 0 : double(std::sqrt(error_squares / expected_squares));
}

double Sums::gain() const {
  return expected_squares > 0 ? double(error_times_expected / expected_squares) : 0;
}

double PairSums::add(std::span<const double> expected, std::span<const double> actual) {
  const size_t whole = expected.size() / lanes * lanes;
  const BlockSums all = sum_block<Part::all>(expected.first(whole), actual);
  if (!std::isfinite(all.sums.error_squares) || !moderate(all.largest_error) ||
      !moderate(std::max(-all.least, all.most))) {
    return add_carefully(expected, actual);
  }
  any_finite_ = true;
  if (all.least > ordinary_from && all.most < ordinary_to) {
    ordinary_ += all.sums;
  } else {
    const BlockSums large = sum_block<Part::large>(expected.first(whole), actual);
    large_ += large.sums;
    least_large_ = std::min(least_large_, large.least);
    most_large_ = std::max(most_large_, large.most);
    ordinary_ += sum_block<Part::ordinary>(expected.first(whole), actual).sums;
  }
  return std::max(all.largest_error, add_carefully(expected.subspan(whole), actual.subspan(whole)));
}

double PairSums::add_carefully(std::span<const double> expected, std::span<const double> actual) {
  double largest_error = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (!std::isfinite(expected[i]) || !std::isfinite(actual[i])) {
      if (!same_number(expected[i], actual[i])) largest_error = HUGE_VAL;
      continue;
    }
    any_finite_ = true;
    const long double value = expected[i];
    const long double error = actual[i] - value;
    const bool ordinary = value > ordinary_from && value < ordinary_to;
    (ordinary ? ordinary_ : large_) +=
        {value == 0 ? 0.0L : 1.0L, value * value, error * error, error * value};
    largest_error = std::max(largest_error, std::abs(actual[i] - expected[i]));
    if (ordinary) continue;
    least_large_ = std::min(least_large_, std::abs(expected[i]));
    most_large_ = std::max(most_large_, std::abs(expected[i]));
  }
  return largest_error;
}

Sums PairSums::total() const {
  // Fillers are about one size and well clear of the rest, or else further than chance puts them.
  const double gap = least_large_ / ordinary_.scale();
  const bool fillers =
      ordinary_.count >= 2 && gap >= (most_large_ / 4 <= least_large_ ? 0x1p4 : 0x1p16);
  Sums sums = ordinary_;
  if (!fillers) sums += large_;
  return sums;
}

}  // namespace lockstep
