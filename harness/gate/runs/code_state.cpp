#include "harness/gate/runs/code_state.hpp"

#include <fmt/core.h>

#include <fstream>
#include <set>

#include "bisect/git/git.hpp"
#include "bisect/runner/build_identity.hpp"
#include "bisect/runner/files_opened.hpp"
#include "engine/base/file.hpp"
#include "engine/base/text.hpp"

namespace lockstep::gate {
namespace {

bool may_steer_runs(const fs::path& file, const RunRequest& request) {
  static const std::set<fs::path> settings{".json", ".jsonnet", ".yaml", ".yml", ".toml",
                                           ".cfg",  ".conf",    ".ini",  ".gin", ".env"};
  if (bisect::is_code(file)) return true;
  const auto is_in = [&](const std::string& text) {
    return text.find(file.filename().string()) != std::string::npos;
  };
  const bool is_settings = settings.contains(file.extension());
  // Against a revision the runs write elsewhere. Here, what the command does not name may be
  // theirs.
  if (request.baseline.empty()) return is_settings || is_in(request.command);
  return is_settings && request.command.find(file.stem().string()) != std::string::npos &&
         !is_in(join(request.metrics()));
}

/// By its text if it is small, since the gate's own result is written anew with each start.
std::string stamp_of_file(const fs::directory_entry& file) {
  constexpr uintmax_t small = 4096;
  if (file.file_size() <= small && std::ifstream(file.path())) return digest(read_file(file));
  return fmt::format("{} {}", file.file_size(), file.last_write_time().time_since_epoch().count());
}

}  // namespace

std::string state_of_code(const fs::path& folder, const fs::path& work, const RunRequest& request) {
  const bisect::Git git{folder};
  std::string state = bisect::build_identity(request.command, "") +
                      git.attempt({"rev-parse", "HEAD"}).value_or("") +
                      git.attempt({"diff-index", "--patch", "--binary", "HEAD"}).value_or("");
  std::set<std::string> stamps;
  std::error_code gone;
  for (const fs::path& each : bisect::own_folders(folder, work)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(each, gone)) {
      if (!entry.is_regular_file(gone) || !may_steer_runs(entry, request)) continue;
      stamps.insert(entry.path().string() + ' ' + stamp_of_file(entry));
    }
  }
  for (const std::string& stamp : stamps) state += '\n' + stamp;
  return digest(state);
}

}  // namespace lockstep::gate
