#include "bisect/git/repository.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "engine/base/error.hpp"
#include "engine/base/text.hpp"

namespace lockstep::bisect {
namespace {

struct Listed {
  Commit commit;
  std::vector<std::string> parents;
};

/// Parents come first.
std::vector<Listed> list_commits(const Git& git, const std::string& good, const std::string& bad,
                                 bool first_parent) {
  // Each field starts with a mark, so that an empty one still takes a line.
  std::vector<std::string> arguments{"rev-list", "--topo-order", "--reverse",
                                     "--format=>%P%n>%an%n>%s"};
  if (first_parent) arguments.emplace_back("--first-parent");
  arguments.insert(arguments.end(), {bad, "^" + good, "--"});
  const std::vector<std::string> lines = split(git.run(arguments), "\n");
  std::vector<Listed> listed;
  for (size_t i = 0; i + 3 < lines.size(); i += 4) {
    std::vector<std::string> parents = split(lines[i + 1], "> ");
    if (first_parent && !parents.empty()) parents.resize(1);
    const std::string hash = split(lines[i], " ").at(1);
    listed.push_back({{hash, lines[i + 2].substr(1), lines[i + 3].substr(1)}, parents});
  }
  return listed;
}

}  // namespace

Repository::Repository(const fs::path& folder) : git_{folder} {
  if (!fs::is_directory(folder)) fail("{}: there is no such folder", folder.string());
  git_folder_ = git_.path({"--git-dir"});
  const std::string top = git_.attempt({"rev-parse", "--show-toplevel"}).value_or("");
  top_ = top.empty() ? git_folder_ : fs::path(top);
}

std::string Repository::resolve(const std::string& revision, std::string_view role) const {
  // In two steps, since ":/text" would take the suffix for part of its text.
  std::optional<std::string> hash;
  if (!revision.starts_with('-')) hash = git_.attempt({"rev-parse", "--verify", revision});
  if (hash) hash = git_.attempt({"rev-parse", "--verify", *hash + "^{commit}"});
  if (hash && !hash->starts_with('^')) return *hash;
  const bool shallow = git_.run({"rev-parse", "--is-shallow-repository"}) == "true";
  fail("{}: the {} revision '{}' names no commit{}", top_.string(), role, revision,
       shallow ? "; this clone is shallow, so try `git fetch --unshallow`" : "");
}

Range Repository::range(const std::string& good, const std::string& bad, bool first_parent) const {
  const std::string good_hash = resolve(good, "good");
  const std::string bad_hash = resolve(bad, "bad");
  if (good_hash == bad_hash) fail("'{}' and '{}' are the same commit", good, bad);
  const std::vector<Listed> listed = list_commits(git_, good_hash, bad_hash, first_parent);
  if (listed.empty()) {
    fail("the bad revision '{}' is an ancestor of the good one, '{}'; are they swapped?", bad,
         good);
  }

  Range range;
  std::map<std::string, int> numbers;
  const auto add = [&](const Commit& commit, const std::vector<std::string>& parents) {
    std::vector<int> parent_numbers;
    parent_numbers.reserve(parents.size());
    for (const std::string& parent : parents) parent_numbers.push_back(numbers.at(parent));
    range.commits.push_back(commit);
    return numbers[commit.hash] = range.history.add(parent_numbers);
  };
  // Branches may have forked before the good end. Their bases stand as its parents, which clears
  // them.
  std::set<std::string> bases;
  for (const Listed& entry : listed) bases.insert(entry.parents.begin(), entry.parents.end());
  for (const Listed& entry : listed) bases.erase(entry.commit.hash);
  bases.erase(good_hash);
  for (const std::string& base : bases) add({base}, {});
  const std::string good_line = git_.run({"rev-list", "--max-count=1", "--format=>%s", good_hash});
  const std::string good_subject = good_line.substr(good_line.find('>') + 1);
  range.good = add({.hash = good_hash, .subject = good_subject}, {bases.begin(), bases.end()});
  for (const Listed& entry : listed) range.bad = add(entry.commit, entry.parents);
  return range;
}

std::vector<int> Repository::changing_same_files(const Range& range, int commit) const {
  std::map<std::string, int> numbers;
  for (int i = commit + 1; i <= range.bad; ++i) numbers["/" + range.commits[i].hash] = i;
  const std::string& hash = range.commits[commit].hash;
  const std::string& parent = range.commits[range.history.parents(commit)[0]].hash;
  const auto lines = [&](const std::vector<std::string>& arguments) {
    return split(git_.run(arguments), "\n");
  };
  std::map<std::string, std::vector<int>> by_file;
  for (const std::string& file : lines({"diff-tree", "-r", "--name-only", parent, hash})) {
    by_file[file] = {};
  }
  // No path begins with a slash, so that marks a commit.
  auto later = numbers.end();
  for (const std::string& line :
       lines({"log", "--no-show-signature", "--no-renames", "--no-relative", "--name-only",
              "--reverse", "--format=/%H", range.commits[range.bad].hash, "^" + hash, "--"})) {
    if (line.starts_with('/')) later = numbers.find(line);
    if (later != numbers.end() && by_file.contains(line)) by_file[line].push_back(later->second);
  }
  std::vector<std::vector<int>> lists;
  lists.reserve(by_file.size());
  for (auto& entry : by_file) lists.push_back(std::move(entry.second));
  std::ranges::stable_sort(lists, {}, [](const std::vector<int>& list) { return list.size(); });
  std::vector<int> commits;
  for (const std::vector<int>& list : lists) {
    commits.insert(commits.end(), list.begin(), list.end());
  }
  return commits;
}

}  // namespace lockstep::bisect
