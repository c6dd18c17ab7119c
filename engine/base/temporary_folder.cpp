#include "engine/base/temporary_folder.hpp"

#include <cstdlib>
#include <cstring>

#include "engine/base/error.hpp"

namespace lockstep {
namespace {

/// temp_directory_path() would not say which folder is missing.
std::filesystem::path usual_prefix() {
  const char* given = std::getenv("TMPDIR");
  return std::filesystem::path(given && *given ? given : "/tmp") / "lockstep-";
}

}  // namespace

TemporaryFolder::TemporaryFolder() : TemporaryFolder(usual_prefix()) {}

TemporaryFolder::TemporaryFolder(const std::filesystem::path& prefix) {
  std::string name = std::filesystem::absolute(prefix).string() + "XXXXXX";
  if (!mkdtemp(name.data())) {
    fail("{}: cannot create it: {}{}", name, std::strerror(errno),
         prefix == usual_prefix() ? "; set TMPDIR to a folder for temporary files" : "");
  }
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code gone;
  std::filesystem::remove_all(path_, gone);
}

}  // namespace lockstep
