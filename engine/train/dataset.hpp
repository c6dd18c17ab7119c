#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "engine/graph/network.hpp"
#include "engine/io/idx.hpp"

namespace lockstep {

struct Split {
  IdxArray examples;
  std::vector<int32_t> labels;

  int64_t size() const { return std::ssize(labels); }
};

/// The mean and deviation of all the elements of some examples.
struct Moments {
  double mean = 0;
  double deviation = 0;

  bool operator==(const Moments&) const = default;
};

std::string to_string(const Moments& moments);

Moments moments_of(const Split& split);
/// Whether `found`, over this many examples, is further from `expected` than another sample of the
/// same data would be.
bool is_far_from(const Moments& expected, const Moments& found, int64_t examples);

struct Dataset {
  std::string source;  ///< For messages.
  Split train;
  Split test;
  /// Both splits are standardised by these: normally the training examples' own.
  Moments scaling;

  /// Fills the first rows of `batch` with these examples, standardised.
  void copy_examples(const Split& split, std::span<const int64_t> indices,
                     std::span<double> batch) const;
};

enum class Splits : uint8_t { both, test_only };

/// 0, 1, ... count - 1
std::vector<int64_t> in_order(int64_t count);

/// The IDX files in `folder`, or if that is empty the data that the network's file names.
/// Throws InputError if the data is unreadable or does not fit the network.
Dataset load_dataset(const Network& network, const std::filesystem::path& folder, uint32_t seed,
                     Splits splits = Splits::both);

}  // namespace lockstep
