// Reading NumPy, HDF5, safetensors and ONNX files and folders, whole or damaged.
//
// NumPy, h5py, safetensors and onnx wrote the files in data/dumps. Their tensors hold (i - 8) / 4
// for i up to 23, in both byte orders and both memory orders, under gzip and LZF.

#include <sys/file.h>

#include <fstream>

#include "engine/base/text.hpp"
#include "engine/io/hdf5.hpp"
#include "engine/io/hdf5_library.hpp"
#include "harness/diff/tests/fixture.hpp"
#include "harness/tensors/dump.hpp"
#include "harness/tensors/window.hpp"

namespace lockstep {
namespace {

using testing::ElementsAre;

TEST_F(Diff, ReadsTheRightValuesFromEveryFormat) {
  for (const char* file : {"kinds.npz", "kinds.h5", "kinds.safetensors", "one.pb"}) {
    const Dump dump = open_dump(fixtures + file);
    EXPECT_EQ(dump.tensors.size(), dump.nameless ? 1 : 11) << file;
    for (const DumpTensor& stored : dump.tensors) {
      const Tensor tensor = stored.read();
      std::vector<double> expected;
      for (int i = -8; i < 16; ++i) {
        expected.push_back(stored.name == "bool" ? i > 0 : stored.name == "i16" ? i : i / 4.0);
      }
      if (stored.name == "scalar") expected = {2.5};
      if (stored.name == "u64") expected = {0x1p64};
      if (stored.name == "empty") expected = {};
      EXPECT_EQ(tensor.values, expected) << file << ": " << stored.name;
    }
    const std::string copy = scratch.write("copy.npy", read_file(fixtures + "kinds.npz"));
    EXPECT_EQ(files(fixtures + file, copy, {"--exact", "--common"}), "pass") << last.out;
  }
  EXPECT_EQ(names_of(open_dump(fixtures + "kinds.h5").tensors),
            names_of(open_dump(fixtures + "kinds.npz").tensors));
}

TEST_F(Diff, GoesByContentAndPassesOverClutter) {
  const std::string expected = folder("expected", named({"a", "deep/b"}));
  const std::string actual = folder("actual", named({"a", "deep/b"}));
  fs::rename(actual + "/a.npy", actual + "/a");
  scratch.write("expected/._a.npy", "resource fork");
  scratch.write("expected/notes.txt", "\nrun 3");
  fs::create_directory_symlink(expected, expected + "/deep/again");
  EXPECT_EQ(files(expected, actual), "pass");
  EXPECT_THAT(last.out, AllOf(HasSubstr("2 tensors agree exactly"), HasSubstr("notes.txt")));
  scratch.write("expected/c.npy", "");
  expect_refused(expected, "c.npy: the file is empty");
}

TEST_F(Diff, ReadsAFolderOfShardsOrOfOneFileForEachLayer) {
  const auto one = [](const std::string& name) {
    return safetensors(R"({")" + name + R"(":{"dtype":"U8","shape":[],"data_offsets":[0,1]}})", 1);
  };
  scratch.write("all/shard.safetensors", one("w"));
  scratch.write("all/l10.safetensors", one("out"));
  scratch.write("all/l9.safetensors", one("out"));
  npz("all/more.npz", named({"x"}));
  EXPECT_THAT(names_of(open_dump(scratch / "all/").tensors),
              ElementsAre("l9/out", "l10/out", "more/x", "w"));
}

TEST_F(Diff, TransposesInWindowsOfAnySize) {
  Random random(1, 0);
  for (int trial = 0; trial < 200; ++trial) {
    Shape shape(2 + random.below(3));
    for (int64_t& size : shape) size = 1 + random.below(4);
    std::string stored(element_count(shape), 0);
    std::string row_major;
    for (int64_t i = 0; i < std::ssize(stored); ++i) {
      const Shape at = position_of(i, shape);
      int64_t offset = 0;
      for (size_t axis = shape.size(); axis-- > 0;) offset = offset * shape[axis] + at[axis];
      row_major += stored[offset] = char(i);
    }
    const auto source = from_column_major(memory_source(stored), shape, 1, 1 + random.below(40));
    const int64_t first = random.below(std::ssize(stored));
    EXPECT_EQ(source->read_string(first, std::ssize(stored) - first), row_major.substr(first));
    EXPECT_EQ(source->read_string(0, std::ssize(stored)), row_major) << to_string(shape);
  }
}

TEST_F(Diff, ComparesHdf5AttributesRecordsAndLinks) {
  using hdf5::Id;
  // Each is one of our own dumps, with a record of two floats and an attribute added.
  const auto dump = [&](const char* name, const Words& fields, double second, const char* attribute,
                        double value) {
    const std::string path = scratch / name;
    fs::remove(path);
    write_hdf5(path, {.tensors = {{"fc", normal(1)}}});
    const Id file(H5Fopen(path.c_str(), H5F_ACC_RDWR, H5P_DEFAULT));
    const Id one(H5Screate(H5S_SCALAR));
    const Id record(H5Tcreate(H5T_COMPOUND, 16));
    for (const size_t i : {0, 1}) H5Tinsert(record, fields[i].c_str(), 8 * i, H5T_NATIVE_DOUBLE);
    H5Dwrite(Id(H5Dcreate1(file, "z", record, one, H5P_DEFAULT)), record, H5S_ALL, H5S_ALL,
             H5P_DEFAULT, std::array{0.5, second}.data());
    H5Awrite(Id(H5Acreate1(file, attribute, H5T_NATIVE_DOUBLE, one, H5P_DEFAULT)),
             H5T_NATIVE_DOUBLE, &value);
    return path;
  };
  const auto verdict = [&](const Words& fields, double second, const char* attribute,
                           double value) {
    return files(dump("a.h5", fields, 0.25, attribute, 0.3),
                 dump("b.h5", fields, second, attribute, value));
  };
  EXPECT_THAT(verdict({"real", "imag"}, -0.25, "loss", 0.3), testing::EndsWith(" in z"));
  EXPECT_THAT(verdict({"box", "score"}, -0.25, "loss", 0.3), testing::EndsWith(" in z/score"));
  EXPECT_EQ(verdict({"r", "i"}, 0.25, "loss", std::nan("")), "non-finite in @loss");
  for (const char* bookkeeping : {"_FillValue", "MATLAB_int_decode", "wall_time"}) {
    EXPECT_EQ(verdict({"r", "i"}, 0.25, bookkeeping, std::nan("")), "pass") << last.out;
  }
  EXPECT_EQ(verdict({"r", "i"}, 0.25, "loss", 0.3), "pass");
  EXPECT_EQ(files(scratch / "a.h5", dump("b.h5", {"r", "i"}, 0.25, "seed", 1)), "inconclusive");
  {
    const Id file(H5Fcreate((scratch / "c.h5").c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT));
    H5Lcreate_external("a.h5", "fc", file, "fc", H5P_DEFAULT, H5P_DEFAULT);
    H5Lcreate_external("gone.h5", "w", file, "w", H5P_DEFAULT, H5P_DEFAULT);
  }
  EXPECT_EQ(files(scratch / "b.h5", scratch / "c.h5"), "missing in z");
  EXPECT_THAT(last.out, testing::ContainsRegex("OPEN  entry w in .*: a broken link"));
  EXPECT_EQ(files(scratch / "a.h5", scratch / "c.h5", {"--common"}), "inconclusive");
}

TEST_F(Diff, NamesSixteenBitFloatsThatWereSavedAsIntegers) {
  const std::string real = scratch.write("real.npy", npy(normal(1)));
  std::string bytes = npy(as(DType::bf16, normal(1)));
  const std::string bits = scratch.write("bits.npy", bytes.replace(bytes.find("<V2"), 3, "<i2"));
  EXPECT_EQ(files(real, bits), "reinterpreted in real");
  EXPECT_EQ(files(bits, real), "reinterpreted in bits");
  EXPECT_THAT(last.out, HasSubstr("expected values are the other side's in bf16"));
}

TEST_F(Diff, RefusesBadFilesAndSaysWhy) {
  const auto table = [](const std::string& shape, const std::string& offsets) {
    return fmt::format(R"({{"a":{{"dtype":"F32","shape":[{}],"data_offsets":[{}]}}}})", shape,
                       offsets);
  };
  for (const auto& [bytes, cause] : std::vector<std::pair<std::string, std::string>>{
           {npy("<f4", "2,", "1234567"), "cut short: f32[2] needs 8 bytes"},
           {npy("<f4", "1,", "12345678"), "more than one array"},
           {npy("<f4", "4294967296, 4294967296", ""), "too many elements"},
           {npy("<f4", "0, 4294967296, 4294967296", ""), "too many elements"},
           {npy("<f4", "-1,", ""), "offset 61: the .npy header should have a size"},
           {npy("|O", "", "\x80\4"), "a pickle, which Lockstep never runs. Save"},
           {"\x80\4\x95", "a pickle"},
           {read_file(zip("model.pt", {{"model/data.pkl", "\x80\2"}})), "cut short"},
           {read_file(zip("two", {{"a.npy", npy("u1", "", "1")}, {"a", npy("u1", "", "2")}})),
            "two tensors are named 'a'"},
           {safetensors(table("2", "0,8"), 7), "a: the file is cut short"},
           {safetensors(table("2", "0,4"), 4), "needs 8 bytes"},
           {safetensors(table("2,-1", "0,8"), 8), "whole numbers"},
           {safetensors(table("1", "4,8"), 8), "its data starts at 4"},
           {safetensors("{\"a\":" + std::string(99, '['), 0), "nests more than"},
           {safetensors(R"({"a":{"dtype":"F4","shape":[4],"data_offsets":[0,2]}})", 1),
            "cut short"},
           {safetensors("{}", 0), "no tensors"},
           {read_file(fixtures + "unwritten.h5"), "claim to hold 4e+03 GB"},
           {read_file(fixtures + "virtual.h5"), "a: its data is in 'part.h5', which is missing"},
           {read_file(fixtures + "kinds.h5").substr(0, 9000), "damaged"},
           {"1.5,2.5\n", "not .npy, .npz"}}) {
    expect_refused(scratch.write("bad", bytes), cause);
  }
  expect_refused(scratch / "absent", "No such file");
}

TEST_F(Diff, StopsUnpackingAtTheDeclaredSize) {
  const std::string member = npy("u1", "4,", "1234");
  std::string archive = read_file(zip("bomb.npz", {{"a.npy", member + std::string(1 << 20, 0)}}));
  const std::string size = char(member.size()) + std::string(3, '\0');
  archive.replace(22, 4, size).replace(archive.rfind("PK\1\2") + 24, 4, size);
  expect_refused(scratch.write("bomb.npz", archive), "unpacks to more than");
}

TEST_F(Diff, DamageNeverCrashesAndACutFileIsNeverRead) {
  Random random(3, 0);
  const std::string plain = scratch.write("plain.npy", npy(normal(1, {2, 3})));
  for (const std::string& file :
       {plain, fixtures + "kinds.npz", fixtures + "kinds.safetensors", fixtures + "one.pb"}) {
    const std::string whole = read_file(file);
    const std::string damaged = scratch / ("damaged" + fs::path(file).extension().string());
    const auto exit_with = [&](const std::string& bytes) {
      std::ofstream(damaged, std::ios::binary) << bytes;
      last = lockstep({"diff", file, damaged});
      EXPECT_TRUE(last.exit == 2 ? last.err.find(damaged) != std::string::npos : last.err.empty())
          << last.err;
      return last.exit;
    };
    for (int trial = 0; trial < 60; ++trial) {
      EXPECT_EQ(exit_with(whole.substr(0, random.below(std::ssize(whole)))), 2) << file;
      std::string bytes = whole;
      for (int i = 0; i <= trial % 3; ++i) {
        bytes[random.below(std::ssize(bytes))] = char(random.word());
      }
      EXPECT_LE(exit_with(bytes), 3);
    }
  }
}

TEST_F(Diff, DamageThatCrashesHdf5IsBadInputToo) {
  const Words reports{"--junit", scratch / "result.xml"};
  ASSERT_EQ(pair(normal(1), normal(1), reports), "pass");
  const std::string file = scratch.write("a\nPASS.h5", read_file(fixtures + "damaged.h5"));
  const auto run = [&] {
    files(file, file, reports);
    std::cerr << last.err;
    std::_Exit(last.exit);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(2), "^lockstep: [^\n]*PASS.h5: .*damaged");
  EXPECT_THAT(read_file(scratch / "result.json"), HasSubstr(R"("verdict": "error")"));
  EXPECT_THAT(read_file(scratch / "result.xml"), HasSubstr("<error"));
}

TEST_F(Diff, SaysThatAnHdf5FileIsStillBeingWritten) {
  const std::string file = scratch.write("open.h5", read_file(fixtures + "kinds.h5"));
  std::FILE* writer = std::fopen(file.c_str(), "r+");
  flock(fileno(writer), LOCK_EX);
  expect_refused(file, "close it in the program that writes it");
  std::fclose(writer);
}

}  // namespace
}  // namespace lockstep
