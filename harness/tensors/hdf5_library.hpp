// The HDF5 library, made safe to point at other people's files.
#pragma once

#include <hdf5.h>

#include <filesystem>
#include <string>
#include <vector>

namespace lockstep::formats::hdf5 {

/// Throws the library's latest error as InputError.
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

/// For reading, with h5py's LZF filter at hand.
Id open_file(const std::filesystem::path& file);

struct Link {
  std::string name;
  H5L_type_t type;
  bool ordered;  ///< Its group tracks the order of creation.
  int64_t order;
};

/// In the order of creation, if the group tracks that.
std::vector<Link> links_of(const Id& group);

}  // namespace lockstep::formats::hdf5
