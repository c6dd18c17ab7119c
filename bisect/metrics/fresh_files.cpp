#include "bisect/metrics/fresh_files.hpp"

#include <fcntl.h>
#include <glob.h>
#include <re2/re2.h>
#include <sys/stat.h>
#include <unistd.h>

#include <span>

#include "engine/base/hash.hpp"

namespace lockstep::bisect {
namespace {

/// The path as it is written comes first, since a name may hold a bracket.
std::vector<fs::path> expand_glob(const fs::path& tree, const std::string& text) {
  static const RE2 special(R"([\\*?\[])", RE2::Latin1);
  static const RE2 run_number(R"(\$LOCKSTEP_RUN|\$\{LOCKSTEP_RUN\})", RE2::Latin1);
  std::string folder = tree.string();
  RE2::GlobalReplace(&folder, special, R"(\\\0)");
  std::string pattern = text;
  RE2::GlobalReplace(&pattern, run_number, "*[0-9]");
  std::vector<fs::path> paths{tree / text};
  glob_t matches{};
  if (glob((fs::path(folder) / pattern).c_str(), 0, nullptr, &matches) == 0) {
    for (const char* path : std::span(matches.gl_pathv, matches.gl_pathc)) paths.emplace_back(path);
  }
  globfree(&matches);
  return paths;
}

std::vector<fs::path> with_event_files(std::vector<fs::path> paths) {
  const auto is_event_file = [](const fs::path& path) {
    const std::string name = path.filename();
    return name.find("tfevents") != std::string::npos && !name.ends_with(".profile-empty");
  };
  // A file of any name may be given, but a glob also matches what lies beside the logs.
  std::vector<fs::path> files{paths[0]};
  std::ranges::copy_if(paths, std::back_inserter(files), is_event_file);
  if (paths.size() > 1 && paths[1] == paths[0]) paths.erase(paths.begin());
  for (const fs::path& folder : paths) {
    std::error_code error;
    for (fs::recursive_directory_iterator
             entry(folder, fs::directory_options::skip_permission_denied, error),
         end;
         !error && entry != end; entry.increment(error)) {
      if (is_event_file(entry->path())) files.push_back(entry->path());
    }
  }
  return files;
}

}  // namespace

std::string FreshFile::read() const {
  constexpr size_t most_bytes = size_t(2) << 30;
  const File file(path, O_RDONLY);
  const auto size = size_t(lseek(file.descriptor(), 0, SEEK_END));
  require(size >= start && size - start <= most_bytes, "{}: the run wrote more than 2 GiB to it",
          name);
  return file.read(size - start);
}

std::map<fs::path, FreshFiles::Found> FreshFiles::find(const fs::path& tree) const {
  std::vector<fs::path> paths = expand_glob(tree, pattern_);
  if (kind_ == Kind::events) paths = with_event_files(std::move(paths));
  std::map<fs::path, Found> found;
  for (const fs::path& path : paths) {
    std::error_code error;
    const fs::path real = fs::canonical(path, error);
    struct stat status{};
    if (error || stat(real.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    const fs::path name = pattern_.starts_with('/') ? path : path.lexically_relative(tree);
    found.try_emplace(real, Found{name, status.st_ino, size_t(status.st_size),
                                  std::chrono::seconds(status.st_mtim.tv_sec) +
                                      std::chrono::nanoseconds(status.st_mtim.tv_nsec)});
  }
  return found;
}

/// Of both ends of the first `size` bytes. To read all would cost more with every run.
uint64_t FreshFiles::fingerprint(const fs::path& file, size_t size) const {
  if (kind_ == Kind::document) return 0;
  Hash hash;
  std::string part(std::min<size_t>(size, 32 << 10), '\0');
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  for (const size_t start : {size_t(0), size - part.size()}) {
    if (pread(descriptor, part.data(), part.size(), off_t(start)) > 0) hash.add(part);
  }
  if (descriptor >= 0) close(descriptor);
  return hash.value();
}

void FreshFiles::before_run(const fs::path& tree) {
  shrinking_.reset();
  earlier_ = find(tree);
  std::vector<fs::path> files;
  for (auto& [file, found] : earlier_) {
    found.fingerprint = fingerprint(file, found.size);
    files.push_back(file);
  }
  touches_.start(files);
  if (files.empty()) return;

  std::ranges::sort(files, std::greater(),
                    [&](const fs::path& file) { return earlier_.at(file).written; });
  // File times move in ticks, and a write within the same one would not show.
  constexpr std::chrono::milliseconds tick(12);
  if (earlier_.at(files[0]).written > std::chrono::system_clock::now().time_since_epoch() - tick) {
    std::this_thread::sleep_for(tick);
  }
  // Event files hold the time of day, so no run repeats another's bytes.
  if (kind_ != Kind::log) return;
  // What a killed run left is among the newest.
  files.resize(std::min<size_t>(files.size(), 8));
  std::map<fs::path, uintmax_t> sizes;
  for (const fs::path& file : files) sizes[file] = earlier_.at(file).size;
  shrinking_ = std::make_unique<ShrinkWatch>(std::move(sizes));
}

std::optional<size_t> FreshFiles::start_of(const fs::path& file, const Found& now,
                                           bool only_touched) const {
  const auto is_unchanged = [&](const auto& entry) {
    const Found& was = entry.second;
    const bool same_file = entry.first == file || was.inode == now.inode;  // or one renamed
    return same_file && was.size == now.size && was.written == now.written &&
           (entry.first != file || was.fingerprint == fingerprint(file, was.size));
  };
  if (std::ranges::any_of(earlier_, is_unchanged)) return std::nullopt;
  const auto earlier = earlier_.find(file);
  if (earlier == earlier_.end()) return 0;
  const Found& was = earlier->second;
  if (now.size < was.size || fingerprint(file, was.size) != was.fingerprint) return 0;
  if (now.size == was.size) {
    if (only_touched && now.inode == was.inode) return std::nullopt;
    return 0;
  }
  const bool begun_anew = shrinking_ && shrinking_->finish().contains(file);
  return kind_ == Kind::document || begun_anew ? 0 : was.size;
}

std::vector<FreshFile> FreshFiles::after_run(const fs::path& tree) const {
  if (shrinking_) shrinking_->finish();
  const std::set<fs::path> touched = touches_.only_touched();
  std::vector<FreshFile> fresh;
  for (const auto& [file, found] : find(tree)) {
    if (const std::optional<size_t> start = start_of(file, found, touched.contains(file))) {
      fresh.push_back({file, found.name, *start});
    }
  }
  require(!fresh.empty(), "the run did not write {}{}",
          kind_ == Kind::events ? "an event file in " : "", pattern_);
  return fresh;
}

Series FreshFiles::only_series(const fs::path& tree, const std::string& key,
                               const std::function<Series(const FreshFile&)>& read) const {
  std::optional<Series> series;
  std::string holder;
  std::string missing;
  for (const FreshFile& file : after_run(tree)) {
    try {
      series = read(file);
    } catch (const MissingKey& error) {
      if (missing.empty()) missing = error.what();
      continue;
    }
    require(holder.empty(), "the run wrote '{}' to both {} and {}; give a path that matches one",
            key, holder, file.name);
    holder = file.name;
  }
  if (!series) throw InputError(missing);
  return std::move(*series);
}

}  // namespace lockstep::bisect
