// `lockstep diff` on torch.save, GGUF and raw files.
//
// PyTorch wrote one dictionary to nested.pt and, in its older form, to nested-old.pt. nested.npz
// has what it loads. ggml quantised the tensor F16 of quantised.gguf to every type, with an
// importance matrix, and quantised.npz has what the gguf package decodes.

#include <fstream>
#include <numeric>

#include "harness/diff/tests/fixture.hpp"
#include "harness/tensors/dump.hpp"
#include "harness/tensors/window.hpp"

namespace lockstep {
namespace {

using namespace std::string_literals;

std::string little_endian(uint64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += char(value >> 8 * i);
  return text;
}

std::string bytes_of(const Tensor& tensor) {
  const std::vector<std::byte> bytes = tensor.encode();
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::string py_text(const std::string& text) { return "X" + little_endian(text.size(), 4) + text; }

std::string py_sizes(const Shape& sizes) {
  std::string text = "(";
  for (const int64_t size : sizes) text += "\x8A\x08" + little_endian(size, 8);
  return text + "t";
}

/// A view of the storage "0", which has six elements.
std::string py_tensor(const Shape& shape, const Shape& strides, char offset = 0,
                      const std::string& storage = "FloatStorage") {
  return "ctorch._utils\n_rebuild_tensor_v2\n((" + py_text("storage") + "ctorch\n" + storage +
         "\n" + py_text("0") + py_text("cuda:0") + "K\6tQK" + offset + py_sizes(shape) +
         py_sizes(strides) + "\x89}tR";
}

std::string py_dict(const std::vector<std::pair<std::string, std::string>>& entries) {
  std::string text = "}(";
  for (const auto& [key, value] : entries) text += py_text(key) + value;
  return text + "u";
}

/// With room for 32 bytes of each tensor but the last, and perhaps one key.
std::string small_gguf(const std::vector<std::tuple<std::string, int, uint64_t>>& tensors,
                       const std::string& data, const std::string& key = "") {
  std::string file = "GGUF" + little_endian(3, 4) + little_endian(tensors.size(), 8) +
                     little_endian(key.empty() ? 0 : 1, 8);
  if (!key.empty()) {
    file += little_endian(key.size(), 8) + key + little_endian(4, 4) + little_endian(1, 4);
  }
  int offset = -32;
  for (const auto& [name, type, count] : tensors) {
    file += little_endian(name.size(), 8) + name + little_endian(1, 4) + little_endian(count, 8) +
            little_endian(type, 4) + little_endian(offset += 32, 8);
  }
  file.resize((file.size() + 31) / 32 * 32);
  return file + data;
}

class DumpFormats : public Diff {
 protected:
  std::string pt(const std::string& name, const std::string& pickle,
                 const Tensor& storage = normal(1, {6})) {
    fs::create_directories(fs::path(scratch / name).parent_path());
    return zip(name, {{"a/data.pkl", "\x80\2" + pickle + "."},
                      {"a/data/0", bytes_of(storage)},
                      {"a/version", "3\n"}});
  }

  const std::string plain = py_tensor({6}, {1});
  const std::string quantised = fixtures + "quantised.gguf";
};

TEST_F(DumpFormats, ReadsWhatPyTorchLoads) {
  for (const char* file : {"nested.pt", "nested-old.pt"}) {
    EXPECT_EQ(files(fixtures + file, fixtures + "nested.npz", {"--exact"}), "pass") << last.out;
    EXPECT_THAT(last.out, AllOf(HasSubstr("20 tensors agree exactly"), Not(HasSubstr("names:"))));
    const Dump dump = open_dump(fixtures + file);
    EXPECT_TRUE(dump.keeps_order);
    EXPECT_EQ(dump.tensors.at(3).type, ElementType::bf16);
    EXPECT_EQ(dump.tensors.at(17).name, "layers/1/7");
  }
}

TEST_F(DumpFormats, ReadsAnyViewInWindowsOfAnySize) {
  Random random(1, 0);
  std::string stored;
  for (int i = 0; i < 128; ++i) stored += char(i);
  for (int trial = 0; trial < 300; ++trial) {
    Shape shape(1 + random.below(4));
    Shape strides = shape;
    for (int64_t& size : shape) size = 1 + random.below(4);
    for (int64_t& stride : strides) stride = random.below(10);
    std::string row_major;
    for (int64_t i = 0; i < element_count(shape); ++i) {
      const Shape at = position_of(i, shape);
      row_major += char(std::inner_product(at.begin(), at.end(), strides.begin(), int64_t{0}));
    }
    const auto source =
        from_strides(memory_source(stored), shape, strides, 1, 1 + random.below(40));
    EXPECT_EQ(source->read_string(0, std::ssize(row_major)), row_major) << to_string(strides);
  }
}

TEST_F(DumpFormats, APickleRunsNothingAndWhatItWouldBuildIsNotJudged) {
  const auto with_call = [&](const std::string& name, const std::string& argument) {
    return pt(name, py_dict({{"fc", plain}, {"odd", "cos\nmkdir\n(" + py_text(argument) + "tR"}}));
  };
  EXPECT_EQ(files(with_call("a.pt", scratch / "x"), with_call("b.pt", scratch / "y")),
            "inconclusive");
  EXPECT_THAT(last.out, HasSubstr("os.mkdir, which Lockstep never builds; the two sides differ"));
  EXPECT_FALSE(fs::exists(scratch / "x"));
  EXPECT_EQ(files(scratch / "a.pt", with_call("b.pt", scratch / "x")), "pass");
}

TEST_F(DumpFormats, SettingsInAPickleAreComparedButEarnNoPass) {
  const auto with_rate = [&](const std::string& name, const char* tensor, char low) {
    return pt(name, py_dict({{tensor, plain}, {"eps", "G\x3F"s + low + std::string(6, 0)}}));
  };
  EXPECT_EQ(files(with_rate("a.pt", "input", 1), with_rate("b.pt", "input", 1)), "inconclusive");
  EXPECT_EQ(files(with_rate("a.pt", "fc", 1), with_rate("b.pt", "fc", 1)), "pass");
  EXPECT_THAT(files(scratch / "a.pt", with_rate("b.pt", "fc", 2)), testing::EndsWith(" in eps"));
  const std::string shaped = py_dict({{"input", plain}, {"out_shape", py_sizes({2, 3})}});
  EXPECT_EQ(files(pt("a.pt", shaped), pt("b.pt", shaped)), "inconclusive");
}

TEST_F(DumpFormats, AnUnknownTypeSpoilsOnlyItsOwnTensor) {
  const std::string odd = py_dict({{"q", py_tensor({6}, {1}, 0, "Int3Storage")}, {"fc", plain}});
  const std::string known = py_dict({{"q", plain}, {"fc", plain}});
  EXPECT_EQ(files(pt("a.pt", known), pt("b.pt", odd)), "inconclusive");
  EXPECT_THAT(last.out,
              HasSubstr("q is Int3Storage[6], an element type that Lockstep does not read"));
  EXPECT_THAT(files(scratch / "a.pt", pt("b.pt", odd, normal(2, {6}))),
              testing::EndsWith(" in fc"));

  const auto gguf = [&](const char* name, uint32_t first, uint32_t second) {
    return scratch.write(name,
                         small_gguf({{"q", 99, 8}, {"fc", 0, 8}},
                                    bytes_of(normal(first, {8})) + bytes_of(normal(second, {8}))));
  };
  EXPECT_EQ(files(gguf("a.gguf", 1, 2), gguf("b.gguf", 1, 2)), "pass");
  EXPECT_EQ(files(scratch / "a.gguf", gguf("b.gguf", 3, 2)), "inconclusive");
  EXPECT_THAT(files(scratch / "a.gguf", gguf("b.gguf", 1, 3)), testing::EndsWith(" in fc"));
}

TEST_F(DumpFormats, AFolderOfTorchFilesIsNamedAndOrderedByThem) {
  pt("steps/step10.pt", py_dict({{"z", plain}, {"a", plain}}));
  pt("steps/step9.pt", py_dict({{"z", plain}, {"a", plain}}));
  EXPECT_EQ(names_of(open_dump(scratch / "steps").tensors),
            Words({"step9/z", "step9/a", "step10/z", "step10/a"}));
  pt("tagged/name=z___dump_index=9.pt", plain);
  pt("tagged/name=a___dump_index=10.pt",
     py_dict({{"value", plain}, {"meta", py_dict({{"dump_index", "K\12"}})}}));
  EXPECT_EQ(names_of(open_dump(scratch / "tagged").tensors), Words({"name=z", "name=a"}));
  EXPECT_EQ(files(pt("bare.pt", plain), scratch.write("x.npy", npy(normal(1, {6})))), "pass");
}

TEST_F(DumpFormats, RefusesBadPicklesAndSaysWhy) {
  std::string doubling = "]q\0"s;
  for (int i = 0; i < 60; ++i) doubling += "h\0\x86q\0"s;
  for (const auto& [pickle, cause] : std::vector<std::pair<std::string, std::string>>{
           {py_tensor({6}, {1}, 1), "reaches element 6 of a storage that has 6"},
           {py_tensor({2, 2}, {int64_t{1} << 62, int64_t{1} << 62}), "reaches element"},
           {py_tensor({2}, {-1}, 1), "whole numbers from 0"},
           {py_tensor({2, 3}, {1}), "2 sizes, but 1 strides"},
           {py_tensor({int64_t{1} << 40}, {0}), "claim to hold"},
           {py_tensor({3}, {1}, 0, "DoubleStorage"), "should have 48 bytes, and has 24"},
           {replaced(plain, py_text("0"), py_text("1")), "'1', is not in the file"},
           {"N" + std::string(200, '\x85'), "nests more than 100 deep"},
           {py_dict({{std::string(4000, 'k'), doubling}}), "repeats its objects"},
           {"X\xFF\xFF\xFF\x7F", "cut short"},
           {"h\7", "an object that it has not made"},
           {"\xFF", "0xff is no opcode"},
           {"]q\0h\0a"s, "a reference to what holds it"}}) {
    expect_refused(pt("bad.pt", pickle), cause);
  }
}

TEST_F(DumpFormats, RefusesBadGgufAndSaysWhy) {
  const std::string good = small_gguf({{"w", 2, 32}}, std::string(18, 1));
  for (const auto& [bytes, cause] : std::vector<std::pair<std::string, std::string>>{
           {good.substr(0, good.size() - 1), "Q4_0[32] needs 18 bytes, and has 17"},
           {small_gguf({{"w", 2, 33}}, std::string(36, 1)), "no whole number of Q4_0's blocks"},
           {small_gguf({{"v", 0, 9}, {"w", 0, 8}}, std::string(64, 1)), "overlaps the next"},
           {small_gguf({{"w", 0, 1}, {"w", 0, 1}}, std::string(64, 1)), "two tensors are named"},
           {small_gguf({{"w", 0, uint64_t{1} << 62}}, ""), "too many elements"},
           {replaced(good, "GGUF\3", "GGUF\4"), "GGUF version 4"},
           {replaced(good, "GGUF\3\0\0\0"s, "GGUF\0\0\0\3"s), "big-endian"}}) {
    expect_refused(scratch.write("bad.gguf", bytes), cause);
  }
}

TEST_F(DumpFormats, DamageNeverCrashesAndACutFileIsNeverRead) {
  Random random(3, 0);
  for (const std::string name : {"nested.pt", "nested-old.pt", "quantised.gguf"}) {
    const std::string whole = read_file(fixtures + name);
    const auto exit_with = [&](const std::string& bytes) {
      std::ofstream(scratch / name, std::ios::binary) << bytes;
      last = lockstep({"diff", fixtures + name, scratch / name});
      EXPECT_TRUE(last.exit == 2 ? last.err.find(scratch / name) != std::string::npos
                                 : last.err.empty())
          << last.err;
      return last.exit;
    };
    for (int trial = 0; trial < 40; ++trial) {
      EXPECT_EQ(exit_with(whole.substr(0, random.below(std::ssize(whole)))), 2) << name;
      std::string bytes = whole;
      bytes[random.below(2000)] = char(random.word());
      EXPECT_LE(exit_with(bytes), 3);
    }
  }
}

TEST_F(DumpFormats, DecodesGgufToTheBit) {
  EXPECT_EQ(files(fixtures + "quantised.npz", quantised, {"--exact", "--list"}), "pass")
      << last.out;
  EXPECT_THAT(last.out,
              AllOf(HasSubstr("15 tensors agree exactly"), HasSubstr("against Q4_K[2,256]")));
}

TEST_F(DumpFormats, AQuantisedTensorMayDifferFromItsOriginalByItsRoundingAlone) {
  const Dump dump = open_dump(quantised);
  const Tensor original = as(DType::f32, dump.tensors.back().read());
  for (const DumpTensor& tensor : dump.tensors) {
    if (!tensor.quantised) continue;
    SCOPED_TRACE(tensor.name);
    const auto against = [&](const Tensor& floats, Words flags = {}) {
      const std::string file = npz("floats.npz", {{tensor.name, floats}});
      flags.emplace_back("--common");
      const bool passed = files(quantised, file, flags) == "pass";
      EXPECT_EQ(files(file, quantised, flags) == "pass", passed);
      return last.exit;
    };
    EXPECT_EQ(against(original), 0) << last.out;
    EXPECT_EQ(against(as(DType::bf16, original)), 0) << last.out;
    EXPECT_EQ(files(quantised, scratch.write("copy.gguf", read_file(quantised)),
                    {"--common", "--map", scratch.write("map", "Q5_K = " + tensor.name)}),
              "pass");
    EXPECT_EQ(against(original, {"--rtol", "1e-3"}), 1);
    EXPECT_EQ(against(normal(1, original.shape, 0.02)), 1);
    EXPECT_EQ(against(Tensor(original.type())), 1);
    EXPECT_EQ(against(as(DType::f32, original, 1 + 0.8 / tensor.quantised->steps)), 1);
    Tensor spoilt = original;
    std::reverse(spoilt.values.begin() + 256, spoilt.values.end());
    EXPECT_EQ(against(spoilt), 1);
    spoilt = original;
    spoilt[300] = std::nan("");
    EXPECT_EQ(against(spoilt), 1);
    spoilt = original;
    std::reverse(spoilt.values.begin() + 64, spoilt.values.begin() + 96);
    EXPECT_TRUE(tensor.quantised->steps < 15 || against(spoilt) == 1);
  }
}

TEST_F(DumpFormats, ADecodedCopyHasNoRoundingToExcuseIt) {
  const Dump decoded = open_dump(fixtures + "quantised.npz");
  const Tensor copy = std::ranges::find(decoded.tensors, "Q4_0", &DumpTensor::name)->read();
  const auto against = [&](const Tensor& floats) {
    return files(quantised, npz("floats.npz", {{"Q4_0", floats}}), {"--common"});
  };
  EXPECT_EQ(against(copy), "pass");
  EXPECT_EQ(against(as(DType::bf16, copy)), "pass");
  EXPECT_EQ(against(as(DType::f32, copy, 1.01)), "scale in Q4_0");
  Tensor spoilt = copy;
  spoilt[40] += std::ranges::max(std::span(copy.values).subspan(32, 32)) / 16;
  EXPECT_EQ(against(spoilt), "unknown in Q4_0");
  EXPECT_THAT(last.out, HasSubstr("but for 1 of 32 groups, the first at [0,32]"));
}

TEST_F(DumpFormats, OnlyAnImportanceMatrixExcusesTheScaleOfAFewBlocks) {
  Tensor original({DType::f32, {256}});
  std::string levels;
  for (int i = 0; i < 16; ++i) levels += char(0x11 * i);
  for (int i = 0; i < 256; ++i) original[i] = i % 16 - 8 + 0.25 * (i % 3 - 1);
  const std::string floats = npz("floats.npz", {{"w", original}});
  const auto exit_with = [&](int blocks, int scale, const std::string& key) {
    std::string data;
    for (int i = 0; i < 8; ++i) data += little_endian(i < blocks ? scale : 0x3C00, 2) + levels;
    files(floats, scratch.write("w.gguf", small_gguf({{"w", 2, 256}}, data, key)));
    return last.exit;
  };
  const std::string key = "quantize.imatrix.entries_count";
  EXPECT_EQ(exit_with(0, 0, ""), 0);
  EXPECT_EQ(exit_with(1, 0x3E00, ""), 1);
  EXPECT_EQ(exit_with(1, 0x3E00, key), 0);
  EXPECT_EQ(exit_with(8, 0x3E00, key), 1);
  EXPECT_EQ(exit_with(1, 0xBC00, key), 1);
  EXPECT_EQ(exit_with(1, 0, key), 1);
  EXPECT_EQ(exit_with(1, 0x2C00, key), 1);
}

TEST_F(DumpFormats, DamageUnderAViewIsAnErrorAndNoDivergence) {
  const std::string stored = bytes_of(normal(1, {6}));
  const std::string file = pt("a.pt", py_tensor({2}, {2}));
  zip_t* archive = zip_open(file.c_str(), 0, nullptr);
  zip_set_file_compression(archive, 1, ZIP_CM_STORE, 0);
  zip_close(archive);
  const std::string damaged =
      scratch.write("b.pt", replaced(read_file(file), stored, "oops" + stored.substr(4)));
  EXPECT_EQ(files(file, damaged), "error");
  EXPECT_THAT(last.err, HasSubstr("CRC"));
}

TEST_F(DumpFormats, ARawFileTakesItsTypeAndShapeFromFlagsOrItsPartner) {
  const Tensor x = normal(1);
  const std::string typed = scratch.write("x.npy", npy(x));
  const std::string raw = scratch.write("y.bin", bytes_of(x));
  const std::string narrow = scratch.write("z.bin", bytes_of(as(DType::bf16, x)));
  EXPECT_EQ(files(typed, raw), "pass");
  EXPECT_EQ(files(raw, typed), "pass");
  EXPECT_EQ(files(typed, scratch.write("w.bin", bytes_of(as(DType::f32, x, 2)))), "scale in x");
  EXPECT_EQ(files(typed, narrow, {"--raw-type", "bfloat16"}), "pass");
  EXPECT_EQ(files(raw, narrow,
                  {"--raw-type", "f32", "--raw-type", "z=bf16", "--raw-shape", "20,-1", "--list"}),
            "pass");
  EXPECT_THAT(last.out, HasSubstr("f32[20,50] against bf16[20,50]"));
  for (const auto& [arguments, cause] : std::vector<std::pair<Words, std::string>>{
           {{typed, narrow}, "it would fit f16 or bf16"},
           {{raw, narrow}, "give it with --raw-type"},
           {{typed, raw, "--raw-shape", "7,-1"}, "it has 4000 bytes, but f32[7,142] needs 3976"},
           {{typed, raw, "--raw-shape", "-1,-1"}, "one may be -1"},
           {{typed, raw, "--raw-type", "f33"}, "unknown type 'f33'"},
           {{typed, raw, "--raw-type", "v=f32"}, "no raw file is named 'v'"},
           {{typed, typed, "--raw-type", "f32"}, "neither dump has a raw"}}) {
    EXPECT_EQ(files(arguments[0], arguments[1], {arguments.begin() + 2, arguments.end()}), "error");
    EXPECT_THAT(last.err, HasSubstr(cause));
  }
}

TEST_F(DumpFormats, RawBytesThatStartAsAnotherFormatDoesAreStillRaw) {
  for (const std::string& start : {"\x80\2\0\x3F"s, "\x1F\x8B\0\x3F"s, "\x08\0\0\x3F"s}) {
    EXPECT_EQ(files(scratch.write("x.npy", npy("<f4", "1,", start)), scratch.write("x.bin", start)),
              "pass");
  }
}

TEST_F(DumpFormats, AFolderOfRawFilesIsPairedByNameOrByValue) {
  const Named tensors{
      {"input", {{DType::i32, {3}}, {5, 6, 7}}}, {"fc", normal(1)}, {"act", normal(2, {50, 20})}};
  const std::string expected = npz("expected.npz", tensors);
  const auto verdict = [&](const Words& names, const Tensor& act) {
    fs::remove_all(scratch / "raw");
    scratch.write("raw/input.bin", bytes_of(tensors[0].tensor));
    scratch.write("raw/" + names[0], bytes_of(as(DType::f16, tensors[1].tensor)));
    scratch.write("raw/" + names[1], bytes_of(as(DType::f16, act)));
    return files(expected, scratch / "raw", {"--raw-type", "f16"});
  };
  for (const Words& names : {Words{"fc.bin", "act.bin"}, Words{"t1.raw", "t2.raw"}}) {
    EXPECT_EQ(verdict(names, tensors[2].tensor), "pass") << last.out;
    EXPECT_THAT(verdict(names, normal(3)), testing::EndsWith(" in act")) << last.out;
  }
}

TEST_F(DumpFormats, ANoiseRunMayBeRaw) {
  const Tensor x = normal(1);
  const auto rough = [&](uint32_t seed, double error) {
    return plus(x, normal(seed, x.shape, error));
  };
  const std::string expected = npz("expected.npz", {{"fc", x}});
  const std::string actual = npz("actual.npz", {{"fc", as(DType::f16, rough(2, 0.05))}});
  const auto verdict = [&](const Tensor& noise, Words flags = {}) {
    scratch.write("noise/fc.bin", bytes_of(noise));
    flags.insert(flags.end(), {"--noise", scratch / "noise"});
    return files(expected, actual, flags);
  };
  EXPECT_EQ(verdict(as(DType::f16, rough(3, 0.05))), "pass") << last.err;
  EXPECT_EQ(verdict(rough(3, 0.05)), "pass") << last.err;
  EXPECT_EQ(verdict(rough(3, 0.05), {"--raw-type", "f16"}), "pass") << last.err;
  EXPECT_EQ(verdict(as(DType::bf16, rough(3, 0.05)), {"--raw-type", "bf16"}), "pass") << last.err;
  EXPECT_THAT(verdict(rough(3, 0.005)), testing::EndsWith(" in fc"));
  EXPECT_EQ(verdict(normal(3, {7})), "error");
  EXPECT_THAT(last.err, HasSubstr("fc.bin: it has 28 bytes"));
  const std::string raw = scratch.write("y.bin", bytes_of(rough(2, 0.05)));
  const std::string typed = scratch.write("x.npy", npy(x));
  EXPECT_EQ(files(typed, raw, {"--noise", scratch.write("z.bin", bytes_of(rough(3, 0.05)))}),
            "pass");
  EXPECT_EQ(files(typed, raw, {"--noise", raw}), "error");
  EXPECT_THAT(last.err, HasSubstr("the run under test"));
}

}  // namespace
}  // namespace lockstep
