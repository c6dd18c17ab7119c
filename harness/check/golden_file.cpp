#include "harness/check/golden_file.hpp"

#include <algorithm>

#include "engine/core/hash.hpp"

namespace lockstep {
namespace {

constexpr const char* format_name = "lockstep-golden";
constexpr const char* format_version = "1";

std::string attribute_of(const Group& group, const std::string& name) {
  const auto found = group.attributes.find(name);
  return found == group.attributes.end() ? "" : found->second;
}

void add_to_hash(Hash& hash, const Group& group) {
  for (const auto& [name, text] : group.attributes) {
    if (name != "checksum") hash.add(name).add(text);
  }
  for (const auto& [name, tensor] : group.tensors) {
    hash.add(name).add(to_string(tensor.type())).add(tensor.encode());
  }
  for (const auto& [name, child] : group.groups) add_to_hash(hash.add(name), child);
}

/// Covers the names, attributes and values in an entry, so a lost dataset shows as well.
std::string checksum_of(const Group& entry) {
  Hash hash;
  add_to_hash(hash, entry);
  return fmt::format("{:016x}", hash.value());
}

}  // namespace

GoldenFile GoldenFile::read(const std::filesystem::path& file) {
  require(std::filesystem::exists(file),
          "{}: this golden is missing; record it with `lockstep golden update`", file.string());
  Group root = read_hdf5(file);
  if (attribute_of(root, "format") != format_name) {
    fail<ForeignFile>("{}: this HDF5 file is not a Lockstep golden", file.string());
  }
  if (attribute_of(root, "version") != format_version) {
    fail<ForeignFile>("{}: this golden has format version '{}', and this release reads version {}",
                      file.string(), attribute_of(root, "version"), format_version);
  }
  GoldenFile golden(file);
  for (auto& [kind, group] : root.groups) {
    for (auto& [name, entry] : group.groups) {
      const std::string id = fmt::format("{}/{}", kind, name);
      require(attribute_of(entry, "checksum") == checksum_of(entry),
              "{}: damaged: '{}' does not match its checksum", file.string(), id);
      golden.entries_[id] = std::move(entry);
    }
  }
  return golden;
}

void GoldenFile::write() const {
  Group root{.attributes = {{"format", format_name}, {"version", format_version}}};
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

const Group& GoldenFile::current(const std::string& id, const std::string& recipe) const {
  const Group* entry = find(id);
  if (!entry) stale(fmt::format("it lacks '{}'", id));
  if (attribute_of(*entry, "recipe") != recipe) {
    stale(fmt::format("'{}' has changed since it was recorded", id));
  }
  return *entry;
}

void GoldenFile::require_only(const std::vector<std::string>& known_ids) const {
  for (const std::string& id : ids()) {
    if (std::ranges::count(known_ids, id) == 0) stale(fmt::format("'{}' is no longer a case", id));
  }
}

void GoldenFile::set(const std::string& id, const std::string& recipe, Group entry) {
  entry.attributes["recipe"] = recipe;
  entry.attributes["checksum"] = checksum_of(entry);
  entries_[id] = std::move(entry);
}

void GoldenFile::erase(const std::string& id) { entries_.erase(id); }

void GoldenFile::stale(std::string_view cause) const {
  fail("{}: this golden is stale: {}; if that is intended, run `lockstep golden update`",
       file_.string(), cause);
}

const Tensor& stored_tensor(const Group& entry, const std::string& group, const std::string& name,
                            const Shape& shape) {
  const auto parent = entry.groups.find(group);
  require(parent != entry.groups.end() && parent->second.tensors.contains(name), "it lacks {}/{}",
          group, name);
  const Tensor& tensor = parent->second.tensors.at(name);
  require(tensor.shape == shape, "{}/{} has shape {}, not {}", group, name, to_string(tensor.shape),
          to_string(shape));
  return tensor;
}

}  // namespace lockstep
