#include "bisect/git/mirror.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include "engine/base/text.hpp"

namespace lockstep::bisect {

WorkingFiles::WorkingFiles(const Repository& repository, const fs::path& work, Untracked untracked)
    : top_(repository.top()) {
  const Git git{top_};
  std::string listed = git.run({"ls-files", "-z", "--cached", "--recurse-submodules"});
  if (untracked == Untracked::included) {
    listed += git.run({"ls-files", "-z", "--others", "--exclude-standard"});
  }
  for (const std::string& name : split(listed, std::string_view("\0", 1))) {
    const fs::file_status status = fs::symlink_status(top_ / name);
    if (!fs::is_regular_file(status) && !fs::is_symlink(status)) continue;
    if (!(top_ / name).string().starts_with((work / "").string())) names_.insert(name);
  }
}

std::string WorkingFiles::digest_in(const fs::path& tree) const {
  std::string entries;
  for (const std::string& name : names_) {
    const fs::file_status status = fs::symlink_status(tree / name);
    const bool executable = (status.permissions() & fs::perms::owner_exec) != fs::perms::none;
    entries += fmt::format("{} {} {}\n", name, executable,
                           fs::is_symlink(status) ? fs::read_symlink(tree / name).string()
                                                  : digest(File(tree / name, O_RDONLY).read()));
  }
  return digest(entries);
}

void WorkingFiles::copy_to(const fs::path& tree) const {
  fs::create_directories(tree);
  for (const std::string& name : names_) {
    fs::create_directories((tree / name).parent_path());
    fs::copy(top_ / name, tree / name, fs::copy_options::copy_symlinks);
  }
}

}  // namespace lockstep::bisect
