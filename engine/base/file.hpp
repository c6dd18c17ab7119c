#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace lockstep {

/// Throws InputError, with the file and the system's reason.
std::string read_file(const std::filesystem::path& file);

/// Whether it is a pipe, a terminal or anything else under /dev, which is written to, not replaced.
bool is_stream(const std::filesystem::path& file);

/// Whether both name one file, which need not exist yet. An empty path names none.
bool same_file(const std::filesystem::path& a, const std::filesystem::path& b);

/// Replaces the file in one step, so that a kill or a full disk leaves the old one whole.
/// Creates missing folders. Throws InputError, with the file and the system's reason.
void write_file(const std::filesystem::path& file, std::string_view contents);

/// Throws the error that `write_file` is bound to, so that it need not come after hours of work.
void require_writable(const std::filesystem::path& file);

}  // namespace lockstep
