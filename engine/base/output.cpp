#include "engine/base/output.hpp"

#include <algorithm>
#include <fstream>

#include "engine/base/file.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path>& run_inputs() {
  static std::vector<fs::path> files;
  return files;
}

bool is_of_kind(const fs::path& file, const FileKind& kind) {
  try {
    return fs::is_empty(file) || kind.holds(file);
  } catch (const ForeignFile&) {
    throw;  // it has a better reason than ours
  } catch (const InputError&) {
    return false;
  }
}

/// Throws ForeignFile if it is one that must stay.
void require_own(const fs::path& file, const FileKind& kind) {
  std::error_code absent;
  if (is_stream(file) || !fs::is_regular_file(file, absent)) return;
  if (!kind.updated_in_place && is_input(file)) {
    fail<ForeignFile>("{}: this run reads it, so it is not overwritten", file.string());
  }
  if (!is_of_kind(file, kind)) {
    fail<ForeignFile>("{}: it is not {}, so it is not overwritten; name another file, or delete it",
                      file.string(), kind.name);
  }
}

/// Calls `write`. If that fails, the earlier verdict goes, which takes no room on a full disk.
void write_or_discard(const fs::path& file, const FileKind& kind,
                      const std::function<void()>& write) {
  require_own(file, kind);
  try {
    write();
  } catch (const InputError&) {
    std::error_code ignored;
    if (kind.states_verdict && !is_stream(file)) fs::resize_file(file, 0, ignored);
    throw;
  }
}

}  // namespace

void protect_inputs(std::vector<fs::path> files) { run_inputs() = std::move(files); }

bool is_input(const fs::path& file) {
  return std::ranges::any_of(run_inputs(),
                             [&](const auto& input) { return same_file(input, file); });
}

void require_replaceable(const fs::path& file, const FileKind& kind) {
  write_or_discard(file, kind, [&] { require_writable(file); });
}

void write_output(const fs::path& file, const FileKind& kind, std::string_view contents) {
  write_or_discard(file, kind, [&] { write_file(file, contents); });
}

bool file_starts_with(const fs::path& file, std::string_view start) {
  std::string head(start.size(), '\0');
  return std::ifstream(file, std::ios::binary).read(head.data(), std::ssize(head)) && head == start;
}

}  // namespace lockstep
