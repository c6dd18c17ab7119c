#include "bisect/git/checkout.hpp"

#include <map>

#include "engine/base/error.hpp"
#include "engine/base/text.hpp"

namespace lockstep::bisect {
namespace {

constexpr std::string_view nul("\0", 1);
constexpr double seconds_to_fetch = 3600;

struct Source {
  fs::path git_folder;
  fs::path top;

  /// It has the source's objects and settings, such as filters, but our files and index.
  Git writing_to(const fs::path& tree) const {
    return {tree,
            {"--git-dir", git_folder, "--work-tree", tree, "-c", "core.hooksPath=/dev/null", "-c",
             "core.sparseCheckout=false", "-c", "core.splitIndex=false", "-c", "core.fsmonitor="},
            {"GIT_INDEX_FILE=" + (tree / ".git/index").string()}};
  }
};

struct Submodule {
  std::string name;
  std::string path;
  std::string commit;
};

void write_history(const Source& source, const std::string& commit, const fs::path& tree) {
  fs::create_directories(tree);
  const Git own{tree, {}, {"GIT_DEFAULT_REF_FORMAT=files"}};
  constexpr size_t sha1_length = 40;
  own.run({"init", "--quiet", "--template=",
           commit.size() == sha1_length ? "--object-format=sha1" : "--object-format=sha256"});

  const Git git = source.writing_to(tree);
  const fs::path folder = tree / ".git";
  File::create(folder / "objects/info/alternates")
      .write(git.path({"--git-path", "objects"}).string() + "\n");
  const fs::path shallow = git.path({"--git-path", "shallow"});
  if (fs::exists(shallow)) fs::copy_file(shallow, folder / "shallow");
  // Builds often take their version from `git describe`.
  const std::string tags =
      git.run({"for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"});
  if (!tags.empty()) File::create(folder / "packed-refs").write(tags + "\n");
  File::create(folder / "HEAD").write(commit + "\n");
}

std::vector<Submodule> submodules_in(const fs::path& tree) {
  if (!fs::exists(tree / ".gitmodules")) return {};
  const Git git{tree};
  std::map<std::string, std::string> names;
  const std::optional<std::string> settings = git.attempt(
      {"config", "--file", ".gitmodules", "--null", "--get-regexp", R"(^submodule\..*\.path$)"});
  for (const std::string& setting : split(settings.value_or(""), nul)) {
    const size_t key_end = setting.find('\n');
    const size_t name_start = setting.find('.') + 1;
    names[setting.substr(key_end + 1)] =
        setting.substr(name_start, setting.rfind('.', key_end) - name_start);
  }

  std::vector<Submodule> submodules;
  for (const std::string& entry : split(git.run({"ls-files", "--stage", "-z"}), nul)) {
    if (!entry.starts_with("160000 ")) continue;
    const std::string path = entry.substr(entry.find('\t') + 1);
    if (names.contains(path)) submodules.push_back({names[path], path, split(entry, " ")[1]});
  }
  return submodules;
}

/// The user's own copy needs no network, and has commits that were never pushed.
std::optional<Source> local_copy(const Source& source, const Submodule& submodule,
                                 const fs::path& tree) {
  // Like git, refuse a name that would lead out of the modules folder.
  if (submodule.name.find("..") != std::string::npos) return std::nullopt;
  const std::string in_modules = "modules/" + submodule.name;
  const fs::path top = source.top / submodule.path;
  const fs::path common = source.writing_to(tree).path({"--git-common-dir"});
  for (const fs::path& folder :
       {source.git_folder / in_modules, common / in_modules, top / ".git"}) {
    Source copy{folder, top};
    if (fs::exists(folder) && copy.writing_to(tree).attempt({"cat-file", "-e", submodule.commit})) {
      return copy;
    }
  }
  return std::nullopt;
}

std::optional<std::string> fetch(const Source& source, const Submodule& submodule,
                                 const fs::path& tree) {
  const Git git{tree, {"--literal-pathspecs"}, {}, seconds_to_fetch};
  // A submodule's address may be relative to this one.
  const std::optional<std::string> origin =
      source.writing_to(tree).attempt({"config", "remote.origin.url"});
  git.run({"config", "remote.origin.url", origin.value_or(source.top)});
  try {
    git.run({"submodule", "update", "--init", "--recursive", "--", submodule.path});
    return std::nullopt;
  } catch (const InputError& error) {
    return fmt::format("its submodule {} could not be fetched: {}", submodule.path, error.what());
  }
}

std::optional<std::string> check_out(const Source& source, const std::string& commit,
                                     const fs::path& tree) {
  write_history(source, commit, tree);
  source.writing_to(tree).run({"read-tree", "--reset", "-u", "--no-recurse-submodules", commit});
  for (const Submodule& submodule : submodules_in(tree)) {
    const std::optional<Source> copy = local_copy(source, submodule, tree);
    std::optional<std::string> problem =
        copy ? check_out(*copy, submodule.commit, tree / submodule.path)
             : fetch(source, submodule, tree);
    if (problem) return problem;
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> check_out(const Repository& repository, const std::string& commit,
                                     const fs::path& tree) {
  return check_out(Source{repository.git_folder(), repository.top()}, commit, tree);
}

void lend_history(const Repository& repository, const fs::path& tree) {
  fs::remove_all(tree / ".git");
  const auto commit = Git{repository.top()}.attempt({"rev-parse", "--verify", "HEAD"});
  if (!commit) return;
  const Source source{repository.git_folder(), repository.top()};
  write_history(source, *commit, tree);
  source.writing_to(tree).run({"read-tree", "--no-recurse-submodules", *commit});
}

}  // namespace lockstep::bisect
