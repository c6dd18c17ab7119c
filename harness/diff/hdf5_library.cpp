#include "harness/diff/hdf5_library.hpp"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "harness/diff/formats.hpp"

namespace lockstep::formats::hdf5 {
namespace {

/// h5py gives the filter the chunk's unpacked size as its third value.
size_t lzf_filter(unsigned flags, size_t value_count, const unsigned* values, size_t packed_size,
                  size_t* buffer_size, void** buffer) {
  if ((flags & H5Z_FLAG_REVERSE) == 0 || value_count < 3 || values[2] > max_hdf5_chunk) return 0;
  const size_t room = values[2] + 16;  // a checksum may have been added first
  auto* output = static_cast<uint8_t*>(H5allocate_memory(room, true));
  if (!output) return 0;
  const size_t size = unpack_lzf({static_cast<uint8_t*>(*buffer), packed_size}, {output, room});
  H5free_memory(std::exchange(*buffer, output));
  *buffer_size = room;
  return size;
}

std::string last_words;

void end_as_bad_input(int /*signal*/) {
  // Nothing more is safe: the library may have spoilt the heap.
  [[maybe_unused]] const ssize_t written =
      write(STDERR_FILENO, last_words.data(), last_words.size());
  _exit(2);
}

}  // namespace

CrashGuard::CrashGuard(const std::filesystem::path& file) {
  last_words = fmt::format("lockstep: {}: it is damaged in a way that crashes the HDF5 library\n",
                           file.string());
  // A cycle in the file's index overflows the stack, so the handler needs its own.
  static std::vector<char> room(1 << 16);
  const stack_t stack{.ss_sp = room.data(), .ss_size = room.size()};
  sigaltstack(&stack, &previous_stack_);
  struct sigaction action{};
  action.sa_handler = end_as_bad_input;
  action.sa_flags = SA_ONSTACK;
  for (size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &action, &previous_[i]);
}

CrashGuard::~CrashGuard() {
  for (size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &previous_[i], nullptr);
  sigaltstack(&previous_stack_, nullptr);
}

void throw_error() {
  std::string reason;
  H5Ewalk2(
      H5E_DEFAULT, H5E_WALK_DOWNWARD,
      [](unsigned, const H5E_error2_t* error, void* deepest) {
        if (error->desc) *static_cast<std::string*>(deepest) = error->desc;
        return 0;
      },
      &reason);
  require(reason.find("version") == std::string::npos,
          "it is damaged, or newer than {} reads ({}); save it without libver=\"latest\"",
          H5_PACKAGE_STRING, reason);
  fail("HDF5 finds it damaged: {}", reason);
}

Id open_file(const std::filesystem::path& file) {
  H5dont_atexit();
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  constexpr H5Z_class2_t lzf{H5Z_CLASS_T_VERS, 32000, 0, 1, "lzf", nullptr, nullptr, lzf_filter};
  checked(H5Zregister(&lzf));
  return Id(H5Fopen(file.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT));
}

std::vector<Link> links_of(const Id& group) {
  std::vector<Link> links;
  const auto collect = [](hid_t, const char* name, const H5L_info_t* link, void* list) -> herr_t {
    auto& found = *static_cast<std::vector<Link>*>(list);
    found.push_back({name, link->type, link->corder_valid, link->corder});
    return found.size() > max_entries;
  };
  // They are sorted here, since HDF5 1.10 crashes when it sorts those of a damaged file.
  const herr_t stopped =
      checked(H5Literate(group, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, collect, &links));
  require(stopped == 0, "it has more than {} entries", max_entries);
  std::ranges::stable_sort(links, {},
                           [](const Link& link) { return link.ordered ? link.order : 0; });
  return links;
}

}  // namespace lockstep::formats::hdf5
