#include "engine/io/group.hpp"

#include "engine/base/hash.hpp"

namespace lockstep {
namespace {

void add_to_hash(Hash& hash, const Group& group) {
  for (const auto& [name, text] : group.attributes) {
    if (name != "checksum") hash.add(name).add(text);
  }
  for (const auto& [name, tensor] : group.tensors) {
    hash.add(name).add(to_string(tensor.type())).add(tensor.encode());
  }
  for (const auto& [name, child] : group.groups) add_to_hash(hash.add(name), child);
}

std::string checksum_of(const Group& group) {
  Hash hash;
  add_to_hash(hash, group);
  return fmt::format("{:016x}", hash.value());
}

}  // namespace

std::string Group::attribute(const std::string& name) const {
  const auto found = attributes.find(name);
  return found == attributes.end() ? "" : found->second;
}

const Tensor& Group::tensor_in(const std::string& group, const std::string& name,
                               const Shape& shape) const {
  const auto parent = groups.find(group);
  require(parent != groups.end() && parent->second.tensors.contains(name), "it lacks {}/{}", group,
          name);
  const Tensor& tensor = parent->second.tensors.at(name);
  require(tensor.shape == shape, "{}/{} has shape {}, not {}", group, name, to_string(tensor.shape),
          to_string(shape));
  return tensor;
}

std::vector<std::string> Group::tensor_names() const {
  if (!order.empty()) return order;
  std::vector<std::string> names;
  names.reserve(tensors.size());
  for (const auto& entry : tensors) names.push_back(entry.first);
  return names;
}

void Group::seal() { attributes["checksum"] = checksum_of(*this); }

bool Group::intact() const { return attribute("checksum") == checksum_of(*this); }

Group Format::empty_root() const {
  return {.attributes = {{"format", fmt::format("lockstep-{}", kind)}, {"version", version}}};
}

void Format::require_of(const Group& root, const std::filesystem::path& file) const {
  if (root.attribute("format") != empty_root().attribute("format")) {
    fail<ForeignFile>("{}: this HDF5 file is not a Lockstep {}", file.string(), kind);
  }
  if (root.attribute("version") != version) {
    fail<ForeignFile>("{}: this {} has format version '{}', and this release reads version {}",
                      file.string(), kind, root.attribute("version"), version);
  }
}

}  // namespace lockstep
