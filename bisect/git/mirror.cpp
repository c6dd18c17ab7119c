#include "bisect/git/mirror.hpp"

#include <fcntl.h>

#include <set>

#include "bisect/system/text.hpp"

namespace lockstep::bisect {
namespace {

constexpr std::string_view nul("\0", 1);

std::set<std::string> working_files(const fs::path& top, const fs::path& work) {
  const Git git{top};
  const std::string listed = git.run({"ls-files", "-z", "--cached", "--recurse-submodules"}) +
                             git.run({"ls-files", "-z", "--others", "--exclude-standard"});
  std::set<std::string> names;
  for (const std::string& name : split(listed, nul)) {
    const fs::file_status status = fs::symlink_status(top / name);
    if (!fs::is_regular_file(status) && !fs::is_symlink(status)) continue;
    if (!(top / name).string().starts_with((work / "").string())) names.insert(name);
  }
  return names;
}

bool is_same(const fs::path& source, const fs::path& copy) {
  const fs::file_status status = fs::symlink_status(source);
  if (status.type() != fs::symlink_status(copy).type()) return false;
  if (fs::is_symlink(status)) return fs::read_symlink(source) == fs::read_symlink(copy);
  return status.permissions() == fs::status(copy).permissions() &&
         fs::file_size(source) == fs::file_size(copy) &&
         File(source, O_RDONLY).read() == File(copy, O_RDONLY).read();
}

}  // namespace

void mirror_working_tree(const Repository& repository, const fs::path& tree, const fs::path& work) {
  const std::set<std::string> names = working_files(repository.top(), work);
  fs::create_directories(tree);
  const File manifest(fs::path(tree) += ".files", O_RDWR | O_CREAT | O_APPEND);
  for (const std::string& name : split(manifest.read(), nul)) {
    if (!names.contains(name)) fs::remove_all(tree / name);
  }
  // The list comes first, so that a kill leaves no copy that it does not know.
  manifest.truncate(0);
  std::string listed;
  for (const std::string& name : names) listed += name + '\0';
  manifest.write(listed);
  for (const std::string& name : names) {
    if (is_same(repository.top() / name, tree / name)) continue;
    fs::remove_all(tree / name);
    fs::create_directories((tree / name).parent_path());
    fs::copy(repository.top() / name, tree / name, fs::copy_options::copy_symlinks);
  }
}

}  // namespace lockstep::bisect
