// NumPy's .npz: a zip archive of .npy files, in the order of saving.

#include <zip.h>

#include <algorithm>

#include "harness/tensors/formats.hpp"
#include "harness/tensors/other_files.hpp"

namespace lockstep::formats {
namespace {

using Archive = std::shared_ptr<zip_t>;

Archive open_archive(const std::filesystem::path& file) {
  int code = 0;
  if (zip_t* archive = zip_open(file.c_str(), ZIP_RDONLY, &code)) return {archive, zip_discard};
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  fail("it starts as a zip archive, but is damaged or cut short: {}", reason);
}

/// Never unpacks more than the size that the archive declared, and checks the CRC at the end.
class Member final : public ByteSource {
 public:
  Member(Archive archive, const zip_stat_t& entry)
      : archive_(std::move(archive)),
        index_(entry.index),
        size_(int64_t(entry.size)),
        stored_(entry.comp_method == ZIP_CM_STORE) {
    rewind();
  }

  void read(int64_t offset, std::span<std::byte> bytes) override {
    require(offset + std::ssize(bytes) <= size_, "offset {}: it ends too early", size_);
    if (offset < position_) rewind();
    // The first reader goes through every byte, so only later ones skip the CRC by seeking.
    if (stored_ && offset > position_ + max_npy_header &&
        zip_fseek(file_.get(), offset, SEEK_SET) == 0) {
      position_ = offset;
    }
    std::vector<std::byte> passed(std::min<int64_t>(offset - position_, 1 << 16));
    while (position_ < offset) {
      next(std::span(passed).first(std::min(std::ssize(passed), offset - position_)));
    }
    next(bytes);
  }

 private:
  void rewind() {
    file_.reset(zip_fopen_index(archive_.get(), index_, 0));
    if (!file_) fail("cannot unpack it: {}", zip_strerror(archive_.get()));
    position_ = 0;
  }

  int64_t unpack(std::span<std::byte> bytes) {
    const int64_t got = zip_fread(file_.get(), bytes.data(), bytes.size());
    if (got < 0) fail("offset {}: it is damaged: {}", position_, zip_file_strerror(file_.get()));
    return got;
  }

  void next(std::span<std::byte> bytes) {
    if (bytes.empty()) return;
    require(unpack(bytes) == std::ssize(bytes), "it is cut short or damaged after offset {}",
            position_);
    position_ += std::ssize(bytes);
    std::byte extra{};
    require(position_ < size_ || unpack({&extra, 1}) == 0,
            "it unpacks to more than the {} bytes that the archive declares", size_);
  }

  struct Close {
    void operator()(zip_file_t* file) const { zip_fclose(file); }
  };

  Archive archive_;
  uint64_t index_;
  int64_t size_;
  bool stored_;
  std::unique_ptr<zip_file_t, Close> file_;
  int64_t position_ = 0;
};

}  // namespace

void add_npz(Dump& dump, const std::filesystem::path& file) {
  const Archive archive = open_archive(file);
  const int64_t entries = zip_get_num_entries(archive.get(), 0);
  require(entries <= int64_t(max_entries), "it has more than {} entries", max_entries);
  double unpacked = 0;
  for (int64_t index = 0; index < entries; ++index) {
    zip_stat_t entry;
    if (zip_stat_index(archive.get(), index, 0, &entry) != 0) {
      fail("entry {}: {}", index, zip_strerror(archive.get()));
    }
    const std::string path = entry.name;
    if (path.ends_with('/') || is_clutter(path)) continue;
    require_plausible(unpacked += double(entry.size), file);
    const auto size = int64_t(entry.size);
    const OpenBytes open = [=] { return std::make_unique<Member>(archive, entry); };
    at_place(path, [&] {
      if (path.ends_with(".npy")) return add_npy(dump, path.substr(0, path.size() - 4), open, size);
      if (path.ends_with(".pkl")) {  // as in torch.save
        return add(dump, SkippedEntry{path, pickle_advice, true, open, size});
      }
      if (open()->read_string(0, std::min(size, std::ssize(npy_magic))) == npy_magic) {
        return add_npy(dump, path, open, size);
      }
      add(dump, other_file(path, open, size));
    });
  }
  dump.keeps_order = true;
}

}  // namespace lockstep::formats
