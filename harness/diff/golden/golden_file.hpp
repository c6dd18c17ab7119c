// The HDF5 file that keeps a dump as a golden. docs/dump-goldens.md describes it.
#pragma once

#include <filesystem>
#include <optional>

#include "engine/base/output.hpp"
#include "harness/diff/diff.hpp"

namespace lockstep {

/// The options that define the comparison, which a golden remembers. `--common` is not among them:
/// it would let every later dump lose tensors.
struct GoldenRules {
  ToleranceOverrides tolerance;
  bool gradients = false;
  bool any_layout = false;
  std::vector<std::string> left_out;  ///< The patterns that a map gave "-".

  /// As the user gave them, such as "--precision bf16 --gradients".
  std::string as_flags() const;
  /// A tolerance that is given now stands in place of the remembered one.
  void add_to(DiffOptions& options) const;
};

struct DumpGolden {
  static constexpr double default_megabytes = 10;

  Dump dump;
  GoldenRules rules;
  double max_megabytes = default_megabytes;
  int64_t runs = 1;  ///< The different dumps that it was made from.
  std::map<std::string, TensorNoise> noise;

  /// Adds its rules and its noise.
  void add_to(DiffOptions& options) const;
  int64_t sketch_count() const;
};

/// Nothing if the path is no golden, and may thus be a dump. It verifies every checksum, and throws
/// InputError for a golden that is damaged or of another version, and for a Git LFS pointer.
std::optional<DumpGolden> read_dump_golden(const std::filesystem::path& path);

/// The file's bytes, which depend on nothing else.
std::string image_of(const DumpGolden& golden);

FileKind dump_golden_kind();

}  // namespace lockstep
