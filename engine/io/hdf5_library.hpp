// The HDF5 library, made safe to point at other people's files.
#pragma once

#include <hdf5.h>

#include <filesystem>
#include <string>
#include <vector>

#include "engine/core/tensor.hpp"

namespace lockstep::hdf5 {

/// Throws the library's latest error as InputError, or as ForeignFile if another program has locked
/// the file. The caller adds the file's name.
[[noreturn]] void throw_error();

template <class Status>
Status checked(Status status) {
  if (status < 0) throw_error();
  return status;
}

/// A counted reference to any object of the library.
class Id {
 public:
  explicit Id(hid_t id) : id_(checked(id)) {}
  Id(const Id& other) : id_(other.id_) { H5Iinc_ref(id_); }
  Id& operator=(const Id&) = delete;
  ~Id() { H5Idec_ref(id_); }
  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

/// Keeps the library from printing its errors. It must come before any other call.
void silence();

/// For reading.
Id open_file(const std::filesystem::path& file);

struct Link {
  std::string name;
  H5L_type_t type;
  bool ordered;  ///< Its group tracks the order of creation.
  int64_t order;
};

/// In the order of creation, if the group tracks that. Throws InputError if it has more than
/// `most`.
std::vector<Link> links_of(hid_t group, size_t most = SIZE_MAX);

std::vector<std::string> attribute_names(hid_t object);

Shape shape_of(hid_t space);

}  // namespace lockstep::hdf5
