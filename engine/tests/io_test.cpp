#include <sys/file.h>
#include <sys/resource.h>
#include <zlib.h>

#include <cmath>
#include <csignal>

#include "engine/core/element_type.hpp"
#include "engine/io/hdf5.hpp"
#include "engine/io/idx.hpp"
#include "engine/tests/support.hpp"

namespace lockstep {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;

std::string gzipped(const Scratch& scratch, const std::string& bytes) {
  gzFile file = gzopen((scratch / "packed").c_str(), "wb");
  gzwrite(file, bytes.data(), unsigned(bytes.size()));
  gzclose(file);
  return read_file(scratch / "packed");
}

TEST(Idx, ReadsPlainAndGzippedFilesByContent) {
  const Scratch scratch;
  const std::string bytes = idx_file({2, 2}, "\x01\x02\x03\xff");
  for (const std::string& contents : {bytes, gzipped(scratch, bytes)}) {
    const IdxArray array = read_idx(scratch.write("data.gz", contents));
    EXPECT_THAT(array.shape, ElementsAre(2, 2));
    EXPECT_EQ(array[3], 255);
  }
}

TEST(Idx, ReadsEveryElementTypeBigEndian) {
  const Scratch scratch;
  const auto value = [&](char type, const std::string& bytes) {
    return read_idx(scratch.write("one", idx_file({1}, bytes, type)))[0];
  };
  EXPECT_EQ(value(0x09, "\xfe"), -2);
  EXPECT_EQ(value(0x0B, "\x01\x02"), 258);
  EXPECT_EQ(value(0x0C, "\xff\xff\xff\xfd"), -3);
  EXPECT_EQ(value(0x0D, "\x3f\xc0\0\0"s), 1.5);
  EXPECT_EQ(value(0x0E, "\xc0\x04\0\0\0\0\0\0"s), -2.5);
}

TEST(Idx, NamesTheFileTheOffsetAndTheCause) {
  const Scratch scratch;
  const std::string good = gzipped(scratch, idx_file({1000}, std::string(1000, 'x')));
  std::string altered = good;
  altered[altered.size() - 6] ^= 1;
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"", "offset 0: the file ends after 0 of the 4 bytes"},
      {"<html>not found</html>", "offset 0: not an IDX file"},
      {idx_file({1}, "a", 0x07), "offset 2: unknown element type 0x07"},
      {idx_file({}, ""), "offset 3: the header gives no dimensions"},
      {idx_file({3, 0}, ""), "offset 8: a size is 0"},
      {idx_file({2, 3}, "abcd"), "offset 16: the file ends after 4 of the 6 bytes"},
      {idx_file({2}, "abc"), "offset 10: more data follows"},
      {idx_file({4000000000, 60000}, "a"), "offset 13: the file ends after 1 of"},
      {idx_file({4000000000, 4000000000}, ""),
       "offset 4: shape [4000000000,4000000000] has too many"},
      {idx_file({1}, "\x7f\xc0\0\0"s, 0x0D), "offset 8: a value is not finite"},
      {good.substr(0, good.size() - 3), "cannot unpack it: unexpected end of file"},
      {altered, "cannot unpack it: incorrect data check"},
      {gzipped(scratch, good), "gzipped twice"},
  };
  for (const auto& [contents, cause] : mistakes) {
    const std::string file = scratch.write("bad", contents);
    EXPECT_THAT(error_of([&] { read_idx(file); }), AllOf(HasSubstr(file), HasSubstr(cause)));
  }
}

TEST(ElementTypes, OneTableServesTheEngineAndTheFiles) {
  const auto values_of = [](ElementType type, const std::string& bytes) {
    std::vector<double> values(bytes.size());
    info(type).decode(bytes.data(), values);
    return values;
  };
  EXPECT_THAT(values_of(ElementType::f8_e4m3, "\x01\xB8\x7E\x7F"),
              ElementsAre(0x1p-9, -1, 448, testing::IsNan()));
  EXPECT_THAT(values_of(ElementType::f8_e5m2, "\x01\xBC\x7B\x7C"),
              ElementsAre(0x1p-16, -1, 57344, HUGE_VAL));
  EXPECT_THAT(values_of(ElementType::boolean, "\0\xFF"s), ElementsAre(0, 1));
  EXPECT_EQ(&info(ElementType::bf16), &info(DType::bf16));
  EXPECT_EQ(as_dtype(ElementType::i32), DType::i32);
  EXPECT_EQ(as_dtype(ElementType::i64), std::nullopt);
  EXPECT_EQ(to_string(ElementType(22)), "type 22");
}

Group sample_group() {
  Group root{.attributes = {{"format", "größe"}}};
  root.tensors["scalar"] = Tensor({DType::i32, {}}, {-7});
  root.groups["a"].tensors["x"] = Tensor({DType::f32, {2, 2}}, {0.1, 2, std::nan(""), -HUGE_VAL});
  root.groups["a"].groups["b"].tensors["y"] = Tensor({DType::f64, {1}}, {0.1});
  // With more than eight entries, a group or an object keeps them in a heap and a B-tree.
  for (int i = 0; i < 10; ++i) {
    root.groups["many"].tensors[std::to_string(i)] = Tensor({DType::i32, {}}, {double(i)});
    root.groups["many"].attributes[std::to_string(i)] = "text";
  }
  return root;
}

bool same(const Group& a, const Group& b) {
  const auto by = [](auto equal) {
    return [=](const auto& x, const auto& y) {
      return x.first == y.first && equal(x.second, y.second);
    };
  };
  return a.attributes == b.attributes && std::ranges::equal(a.tensors, b.tensors, by(identical)) &&
         std::ranges::equal(a.groups, b.groups, by(same));
}

TEST(Hdf5, RoundTripsAndWritesTheSameBytesEachTime) {
  const Scratch scratch;
  write_hdf5(scratch / "first.h5", sample_group());
  EXPECT_TRUE(same(read_hdf5(scratch / "first.h5"), sample_group()));
  write_hdf5(scratch / "second.h5", read_hdf5(scratch / "first.h5"));
  EXPECT_EQ(read_file(scratch / "first.h5"), read_file(scratch / "second.h5"));
}

TEST(Hdf5, NoAlteredByteIsEverMisread) {
  const Scratch scratch;
  write_hdf5(scratch / "good.h5", sample_group());
  const std::string good = read_file(scratch / "good.h5");
  int refused = 0;
  for (size_t at = 0; at < good.size(); at += 3) {
    std::string bad = good;
    bad[at] ^= 0x10;
    const std::string file = scratch.write("bad.h5", bad);
    try {
      // Padding between the structures may change freely.
      ASSERT_TRUE(same(read_hdf5(file), sample_group())) << "byte " << at;
    } catch (const InputError& error) {
      ASSERT_THAT(error.what(), HasSubstr(file + ": damaged"));
      ++refused;
    }
  }
  EXPECT_GT(refused, 300);
}

TEST(Hdf5, ReplacesOnlyAFileOfTheSameFormatAndNoLaterVersion) {
  const Scratch scratch;
  const auto bytes_of = [&](const Group& root) {
    std::filesystem::remove(scratch / "new");
    write_hdf5(scratch / "new", root);
    return read_file(scratch / "new");
  };
  const auto replaces = [&](const Group& root, const std::string& old) {
    const std::string file = scratch.write("old", old);
    try {
      write_hdf5(file, root);
      return read_file(file) == bytes_of(root);
    } catch (const ForeignFile& error) {
      EXPECT_THAT(error.what(), HasSubstr(file));
      return read_file(file) != old;
    }
  };
  const std::vector<Group> roots{Format{"golden", "1"}.empty_root(),
                                 Format{"golden", "2"}.empty_root(),
                                 Format{"checkpoint", "1"}.empty_root(),
                                 {.tensors = sample_group().tensors}};
  for (const Group& root : roots) {
    for (const Group& old : roots) {
      const bool upgrades = &root == &roots[1] && &old == roots.data();
      EXPECT_EQ(replaces(root, bytes_of(old)), &root == &old || upgrades);
    }
    EXPECT_FALSE(replaces(root, "notes"));
    EXPECT_FALSE(replaces(root, bytes_of({})));
    EXPECT_FALSE(replaces(root, bytes_of({.groups = sample_group().groups})));
    EXPECT_EQ(replaces(root, bytes_of(root).substr(0, 100)),
              root.attribute("format") == "lockstep-golden");
  }
  // A golden that another program holds open is not a damaged one.
  const std::string file = scratch.write("open", bytes_of(roots[0]));
  std::FILE* writer = std::fopen(file.c_str(), "r+");
  flock(fileno(writer), LOCK_EX);
  EXPECT_THAT(error_of([&] { write_hdf5(file, roots[0]); }), HasSubstr("cannot lock"));
  std::fclose(writer);
}

TEST(File, ReplacingKeepsThePermissions) {
  const Scratch scratch;
  const std::string file = scratch.write("private", "old");
  std::filesystem::permissions(file, std::filesystem::perms::owner_all);
  write_file(file, "new");
  EXPECT_EQ(std::filesystem::status(file).permissions(), std::filesystem::perms::owner_all);
}

TEST(File, AFailedWriteLeavesTheOldFileAndNoOther) {
  const Scratch scratch;
  const std::string file = scratch.write("kept", "old");
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit full_disk{100, limit.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &full_disk);
  const std::string error = error_of([&] { write_file(file, std::string(1000, 'x')); });
  setrlimit(RLIMIT_FSIZE, &limit);
  EXPECT_THAT(error, HasSubstr(file + ": cannot write it"));
  EXPECT_EQ(read_file(file), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch.path()), {}), 1);
}

}  // namespace
}  // namespace lockstep
