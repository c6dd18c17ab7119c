#pragma once

#include <filesystem>
#include <optional>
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

struct Dataset {
  std::string source;  ///< For messages.
  Split train;
  Split test;
  /// Of all the training examples' elements. Both splits are standardised by them.
  double mean = 0;
  double deviation = 1;

  void copy_example(const Split& split, int64_t index, std::span<double> destination) const;
};

/// The IDX files in `folder`, or without one the data that the network's file names.
/// Throws InputError if the data is unreadable or does not fit the network.
Dataset load_dataset(const Network& network, const std::optional<std::filesystem::path>& folder,
                     uint32_t seed);

}  // namespace lockstep
