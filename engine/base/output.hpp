// The one writer of files that users get.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/error.hpp"

namespace lockstep {

/// A file that must not be overwritten: it is of another kind, or from a later release.
struct ForeignFile : InputError {
  using InputError::InputError;
};

struct FileKind {
  std::string name;  ///< Such as "a checkpoint".
  /// Whether an existing file, which is not empty, is of this kind. It may throw InputError for no.
  std::function<bool(const std::filesystem::path&)> holds;
  /// A run reads it and writes it back, as it does a plan or a resumed checkpoint.
  bool updated_in_place = false;
  /// It states a verdict, so an earlier run's must not outlast a failure to write this run's.
  bool states_verdict = false;
};

/// Names the files that this run reads, in place of those of an earlier call.
void protect_inputs(std::vector<std::filesystem::path> files);

bool is_input(const std::filesystem::path& file);

/// Throws what `write_output` is bound to, so that it need not come after hours of work.
void require_replaceable(const std::filesystem::path& file, const FileKind& kind);

/// Writes atomically. Throws ForeignFile rather than replace an input or a file of another kind.
void write_output(const std::filesystem::path& file, const FileKind& kind,
                  std::string_view contents);

/// For a kind that is known by how it begins.
bool file_starts_with(const std::filesystem::path& file, std::string_view start);

}  // namespace lockstep
