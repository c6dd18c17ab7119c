#include "harness/cases/golden_file.hpp"

#include <algorithm>

namespace lockstep {
namespace {

constexpr Format format{"golden", "1"};

}  // namespace

GoldenFile GoldenFile::read(const std::filesystem::path& file) {
  require(std::filesystem::exists(file),
          "{}: this golden is missing; record it with `lockstep golden update`", file.string());
  Group root = read_hdf5(file);
  format.require_of(root, file);
  GoldenFile golden(file);
  for (auto& [kind, group] : root.groups) {
    for (auto& [name, entry] : group.groups) {
      const std::string id = fmt::format("{}/{}", kind, name);
      require(entry.intact(), "{}: damaged: '{}' does not match its checksum", file.string(), id);
      golden.entries_[id] = std::move(entry);
    }
  }
  return golden;
}

void GoldenFile::write() const {
  Group root = format.empty_root();
  for (const auto& [id, entry] : entries_) {
    const size_t slash = id.find('/');
    root.groups[id.substr(0, slash)].groups[id.substr(slash + 1)] = entry;
  }
  write_hdf5(file_, root);
}

std::vector<std::string> GoldenFile::ids() const {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& entry : entries_) names.push_back(entry.first);
  return names;
}

const Group* GoldenFile::find(const std::string& id) const {
  const auto found = entries_.find(id);
  return found == entries_.end() ? nullptr : &found->second;
}

const Group& GoldenFile::current(const std::string& id, const std::string& signature) const {
  const Group* entry = find(id);
  if (!entry) stale(fmt::format("it lacks '{}'", id));
  if (entry->attribute("recipe") != signature) {
    stale(fmt::format("'{}' has changed since it was recorded", id));
  }
  return *entry;
}

void GoldenFile::require_only(const std::vector<std::string>& known_ids) const {
  for (const std::string& id : ids()) {
    if (std::ranges::count(known_ids, id) == 0) stale(fmt::format("'{}' is no longer a case", id));
  }
}

void GoldenFile::set(const std::string& id, const std::string& signature, Group entry) {
  entry.attributes["recipe"] = signature;
  entry.seal();
  entries_[id] = std::move(entry);
}

void GoldenFile::erase(const std::string& id) { entries_.erase(id); }

void GoldenFile::stale(std::string_view cause) const {
  fail("{}: this golden is stale: {}; if that is intended, run `lockstep golden update`",
       file_.string(), cause);
}

}  // namespace lockstep
