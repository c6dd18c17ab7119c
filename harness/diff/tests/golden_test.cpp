// Goldens of dumps: accepting, noise, damage and sketches.

#include "harness/diff/golden.hpp"

#include <fstream>

#include "harness/diff/tests/fixture.hpp"

namespace lockstep {
namespace {

using testing::Not;

class DumpGoldens : public Diff {
 protected:
  Outcome accept(const Words& dumps_and_flags) {
    Words words{"diff", "--accept", golden};
    words.insert(words.end(), dumps_and_flags.begin(), dumps_and_flags.end());
    return lockstep(words);
  }

  std::string check(const Named& actual, const Words& flags = {}) {
    return files(golden, npz("actual.npz", actual), flags);
  }

  /// An input and three layers, each with its own relative noise of this size.
  static Named run(uint32_t seed, double noise) {
    Named tensors = named({"input", "fc1", "fc2", "output"});
    for (uint32_t i = 1; i < tensors.size(); ++i) {
      tensors[i].tensor = plus(tensors[i].tensor, normal(100 * seed + i, {20, 50}, noise));
    }
    return tensors;
  }

  /// Makes the golden the coarsest sketch of this tensor.
  void sketch(const Tensor& tensor, Words flags = {}) {
    fs::remove(golden);
    flags.insert(flags.end(), {npz("large.npz", {{"fc", tensor}}), "--max-size", "0"});
    ASSERT_THAT(accept(flags), exits(0, "1 of 1 tensors kept as sketches"));
  }

  std::string check_changed(Tensor tensor, const std::function<void(Tensor&)>& change) {
    change(tensor);
    return check({{"fc", as(tensor.dtype, tensor)}});
  }

  std::string golden = scratch / "golden.h5";
};

TEST_F(DumpGoldens, JudgeAsTheirDumpDoes) {
  ASSERT_THAT(accept({npz("a.npz", run(1, 0))}), exits(0, "4 of 4 tensors kept whole"));
  EXPECT_EQ(check(run(2, 1e-7)), "pass");
  Named faulty = run(2, 1e-7);
  faulty[2].tensor = as(DType::f32, faulty[2].tensor, 2);
  EXPECT_EQ(check(faulty), "scale in fc2");
  const DumpVerdict found = compare_dump_files(golden, scratch / "actual.npz");
  EXPECT_EQ(found.verdict, Verdict::fail);
  EXPECT_EQ(found.first, "fc2");
  EXPECT_THAT(found.lines.at(0), HasSubstr("scale: "));
  faulty.erase(faulty.begin() + 2);
  EXPECT_EQ(check(faulty), "missing in fc2");
  EXPECT_EQ(files(golden, golden), "inconclusive");
}

TEST_F(DumpGoldens, KeepEveryTypeNameAndTheOrder) {
  const std::string odd = zip("odd.npz", {{"z/../y.npy", npy(as(DType::bf16, normal(1)))},
                                          {".npy", npy(normal(2))},
                                          {"é 层.npy", npy("|b1", "2,", std::string("\1\0", 2))},
                                          {"a.npy", npy(">i8", "1,", "\x7F\1\2\3\4\5\6\7")}});
  const std::string latin = folder("latin", {{"caf\xE9", normal(3)}, {"b", normal(4)}});
  for (const std::string& path :
       {odd, latin, fixtures + "kinds.npz", fixtures + "kinds.h5", fixtures + "kinds.safetensors",
        fixtures + "nested.pt", fixtures + "one.pb", fixtures + "quantised.gguf"}) {
    SCOPED_TRACE(path);
    const DumpGolden original{open_dump(path)};
    scratch.write("golden.h5", image_of(original));
    const Dump kept = open_values(golden);
    EXPECT_EQ(kept.keeps_order, original.dump.keeps_order);
    EXPECT_EQ(kept.nameless, original.dump.nameless);
    EXPECT_EQ(names_of(kept.attributes), names_of(original.dump.attributes));
    EXPECT_EQ(names_of(kept.skipped), names_of(original.dump.skipped));
    ASSERT_EQ(names_of(kept.tensors), names_of(original.dump.tensors));
    for (size_t i = 0; i < kept.tensors.size(); ++i) {
      const DumpTensor& tensor = original.dump.tensors[i];
      EXPECT_EQ(kept.tensors[i].type_name(), tensor.type_name());
      EXPECT_EQ(kept.tensors[i].complex, tensor.complex);
      EXPECT_TRUE(
          judge_pair(kept.tensors[i], tensor, Tolerances({.exact = true}), {}, false, unreported)
              .passed)
          << tensor.name;
    }
  }
}

TEST_F(DumpGoldens, MeasureNoiseAndStillSeeFaults) {
  ASSERT_THAT(accept({npz("a.npz", run(1, 2e-4)), npz("copy.npz", run(1, 2e-4))}),
              exits(0, "measures no noise"));
  EXPECT_EQ(check(run(4, 2e-4)), "precision in fc1");
  ASSERT_THAT(accept({scratch / "a.npz", npz("b.npz", run(2, 2e-4)), npz("c.npz", run(3, 2e-4))}),
              AllOf(exits(0, "noise: from 3 dumps"), exits(0, "so it counts as noise")));
  EXPECT_EQ(check(run(4, 2e-4)), "pass");
  EXPECT_EQ(check(run(4, 5e-3)), "precision in fc1");
  Named faulty = run(4, 2e-4);
  faulty[3].tensor = as(DType::f32, faulty[3].tensor, 1.002);
  EXPECT_EQ(check(faulty), "scale in output");
  EXPECT_THAT(accept({scratch / "a.npz"}), exits(0, "had the noise of 3 dumps"));
}

TEST_F(DumpGoldens, LittleNoiseMakesNoToleranceTighter) {
  Named deep = run(3, 1e-5);
  deep[3].tensor = run(3, 5e-5)[3].tensor;
  ASSERT_THAT(accept({npz("a.npz", run(1, 0)), npz("b.npz", run(2, 1e-6))}), exits(0, "2 dumps"));
  EXPECT_EQ(check(deep), "pass");
}

TEST_F(DumpGoldens, NoiseOfANarrowTypeExcusesNoWiderRun) {
  // Its last tensor has been widened, as frameworks do with logits.
  const auto in_f16 = [](uint32_t seed) {
    Named tensors = run(seed, 8e-4);
    for (const size_t i : {1, 2}) tensors[i].tensor = as(DType::f16, tensors[i].tensor);
    return tensors;
  };
  const auto scaled = [](size_t index) {
    Named tensors = run(2, 1e-7);
    tensors[index].tensor = as(DType::f32, tensors[index].tensor, 1.0002);
    return tensors;
  };
  const std::string exact = npz("a.npz", run(1, 0));
  ASSERT_THAT(accept({exact, npz("b.npz", in_f16(2)), npz("c.npz", run(3, 2e-5))}),
              exits(0, "from 3 dumps"));
  EXPECT_EQ(check(in_f16(4)), "pass") << last.out;
  EXPECT_EQ(check(run(4, 2e-5)), "pass") << last.out;
  EXPECT_EQ(check(scaled(2)), "scale in fc2");
  EXPECT_EQ(check(scaled(3)), "scale in output");
  ASSERT_THAT(accept({exact, npz("d.npz", run(2, 4e-3)), "--precision", "bf16"}),
              exits(0, "2 dumps"));
  EXPECT_EQ(check(scaled(2), {"--precision", "f32"}), "scale in fc2");
}

TEST_F(DumpGoldens, ALateCastOrALoneWrongNumberIsNoNoise) {
  const auto with_loss = [](Named tensors, double loss) {
    tensors.push_back({"loss", Tensor({DType::f32, {1}}, {loss})});
    return tensors;
  };
  const std::string good = npz("a.npz", with_loss(run(1, 0), 2.3));
  EXPECT_THAT(accept({good, npz("b.npz", with_loss(run(2, 1e-7), 2.303))}), exits(1, "at loss"));
  Named cast = with_loss(run(2, 1e-7), 2.3);
  cast[2].tensor = as(DType::f32, as(DType::f16, cast[2].tensor));
  EXPECT_THAT(accept({good, npz("b.npz", cast)}), exits(1, "fits in f16"));
  EXPECT_THAT(accept({good, npz("b.npz", with_loss(run(2, 4e-4), 2.303))}), exits(0, "as noise"));
  fs::remove(golden);
  EXPECT_THAT(accept({npz("a.npz", with_loss({}, 2.3)), npz("b.npz", with_loss({}, 2.303))}),
              exits(0, "as noise"));
}

TEST_F(DumpGoldens, RefuseDumpsThatDisagree) {
  const std::string good = npz("a.npz", run(1, 0));
  const auto with = [&](size_t index, const Tensor& tensor) {
    Named tensors = run(2, 1e-7);
    tensors[index].tensor = tensor;
    return npz("b.npz", tensors);
  };
  EXPECT_THAT(accept({good, with(2, as(DType::f32, normal(2), 1.001))}), exits(1, "at fc2"));
  EXPECT_THAT(accept({good, with(2, run(2, 1e-2)[2].tensor)}), exits(1, "at fc2"));
  EXPECT_THAT(accept({good, with(0, normal(9))}), exits(1, "inputs-differ"));
  Tensor one_wrong = normal(2);
  one_wrong[444] += 2e-4;
  EXPECT_THAT(accept({good, with(2, one_wrong)}), exits(1, "at fc2"));
  const std::string fewer = npz("fewer.npz", {{"input", normal(0)}, {"output", normal(3)}});
  EXPECT_THAT(accept({good, fewer}), exits(1, "missing"));
  EXPECT_THAT(accept({fewer, good}), exits(1, "missing"));
  EXPECT_THROW(accept_dumps(golden, {good, fewer}), InputError);
  EXPECT_FALSE(fs::exists(golden));
  // The flag lets these two be accepted, and no later dump lose a tensor.
  ASSERT_THAT(accept({good, fewer, "--common"}), exits(0, "wrote"));
  EXPECT_EQ(files(golden, fewer), "missing in fc1");
}

TEST_F(DumpGoldens, RefuseADumpThatCouldNeverPass) {
  Named broken = run(1, 0);
  broken[2].tensor = as(DType::f32, normal(1), NAN);
  EXPECT_THAT(accept({npz("nan.npz", broken)}), exits(3, "NaN"));
  EXPECT_THAT(accept({npz("in.npz", named({"input"}))}), exits(3, "only inputs"));
  EXPECT_THAT(accept({npz("none.npz", {{"fc", normal(1, {0, 3})}})}), exits(3, "never earn"));
  EXPECT_THAT(accept({scratch.write("empty.npz", "")}), exits(2, "empty"));
  EXPECT_FALSE(fs::exists(golden));
  broken[2].tensor = normal(1);
  broken[2].tensor[7] = NAN;
  EXPECT_THAT(accept({npz("some.npz", broken)}), exits(0, "warning: fc2 holds NaN"));
}

TEST_F(DumpGoldens, AcceptingAgainShowsWhatMoved) {
  ASSERT_THAT(accept({npz("a.npz", run(1, 0))}), exits(0, "wrote"));
  const std::string before = read_file(golden);
  EXPECT_THAT(accept({npz("elsewhere.npz", run(1, 0))}), exits(0, "no change"));
  fs::remove(golden);
  ASSERT_THAT(accept({scratch / "elsewhere.npz"}), exits(0, "wrote"));
  EXPECT_EQ(read_file(golden), before);

  Named now = run(2, 1e-6);
  now[2].name = "norm";
  now[3].tensor = as(DType::f32, now[3].tensor, 2);
  const Outcome again = accept({npz("b.npz", now), "--json", scratch / "again.json"});
  EXPECT_THAT(again.out,
              AllOf(HasSubstr("moved: 2 of 3 tensors, 1 beyond"), HasSubstr("output: by 1, beyond"),
                    HasSubstr("scale: "), HasSubstr("added: norm"), HasSubstr("removed: fc2")));
  EXPECT_EQ(read_json(scratch / "again.json")["changes"]["moved"][0]["name"], "fc1");
  EXPECT_EQ(check(now), "pass");
}

TEST_F(DumpGoldens, ReplaceOnlyTheirOwnKind) {
  const std::string dump = npz("a.npz", run(1, 0));
  const auto onto = [&](const std::string& file, const std::string& from) {
    return lockstep({"diff", "--accept", file, from});
  };
  EXPECT_THAT(onto(dump, dump), exits(2, "it is a dump to accept"));
  EXPECT_THAT(onto(npz("b.npz", run(2, 0)), dump), exits(2, "not overwritten"));
  EXPECT_THAT(onto(scratch / "parts/g.h5", folder("parts", run(1, 0))),
              exits(2, "inside the dump"));
  for (const std::string& other : {fixtures + "kinds.h5", fixtures + "../checkpoint-v2.h5"}) {
    scratch.write("golden.h5", read_file(other));
    EXPECT_THAT(accept({dump}), exits(2, "not overwritten"));
    EXPECT_EQ(read_file(golden), read_file(other));
  }
  EXPECT_THAT(lockstep({"diff", dump, dump, dump}), exits(2, "only --accept takes more"));
}

TEST_F(DumpGoldens, RememberTheirOptions) {
  Named narrow = run(1, 0);
  for (NamedTensor& each : narrow) each.tensor = as(DType::f32, as(DType::bf16, each.tensor));
  narrow[1].tensor = normal(9);
  const std::string map = scratch.write("names.map", "fc1 = -\n");
  ASSERT_THAT(accept({npz("a.npz", run(1, 0)), "--precision", "bf16", "--map", map}),
              exits(0, "remembered: --precision bf16 `fc1 = -`"));
  ASSERT_THAT(accept({scratch / "a.npz"}), exits(0, "no change"));
  EXPECT_EQ(check(narrow), "pass");
  EXPECT_EQ(check(narrow, {"--map", map}), "pass");
  EXPECT_EQ(check(narrow, {"--precision", "f32"}), "inputs-differ in input");
}

TEST_F(DumpGoldens, DamageIsAnErrorAndNoVerdict) {
  const std::string dump = npz("a.npz", {{"fc", normal(1, {40})}, {"output", normal(2, {40})}});
  ASSERT_THAT(accept({dump}), exits(0, "wrote"));
  const std::string whole = read_file(golden);
  for (size_t at = 0; at < whole.size(); at += 13) {
    std::string bytes = whole;
    bytes[at] ^= 1;
    // Not by `scratch`, whose sync would be most of the time.
    std::ofstream(scratch / fmt::format("{}.h5", at), std::ios::binary) << bytes;
    EXPECT_THROW(compare_dump_files(scratch / fmt::format("{}.h5", at), dump), InputError) << at;
  }
  const auto refusal = [&](const std::string& bytes) {
    return lockstep({"diff", scratch.write("golden.h5", bytes), dump});
  };
  EXPECT_THAT(refusal(whole.substr(0, whole.size() - 1)), exits(2, "damaged"));
  EXPECT_THAT(refusal("version https://git-lfs.github.com/spec/v1\n"), exits(2, "git lfs pull"));
  EXPECT_THAT(accept({dump}), exits(2, "git lfs pull"));

  std::string bytes = whole;
  bytes[whole.find("keeps_order")] ^= 1;
  EXPECT_THAT(refusal(bytes), exits(2, "does not match its checksum"));
  EXPECT_THAT(accept({dump}), exits(0, "could not be read"));

  fs::remove(golden);
  write_hdf5(golden, Format{"dump-golden", "2"}.empty_root());
  EXPECT_THAT(lockstep({"diff", golden, dump}), exits(2, "version '2'"));
  EXPECT_THAT(accept({dump}), exits(2, "not overwritten"));
}

TEST_F(DumpGoldens, SketchTheLargestTensorsToFit) {
  const Named tensors{{"small", normal(1, {64, 64})}, {"large", normal(2, {256, 256})}};
  ASSERT_THAT(accept({npz("a.npz", tensors), "--max-size", "0.05"}), exits(0, "1 of 2 tensors"));
  EXPECT_LT(fs::file_size(golden), 50'000);
  EXPECT_THAT(accept({scratch / "a.npz"}), exits(0, "no change"));
  EXPECT_EQ(check(tensors, {"--exact"}), "pass");
  EXPECT_THAT(lockstep({"diff", scratch / "a.npz", golden}), exits(2, "only be the expected side"));
}

TEST_F(DumpGoldens, ASketchCoversEveryElement) {
  const Tensor exact = normal(1, {3, 16, 300});
  sketch(exact);
  const Tensor found = plus(exact, normal(2, exact.shape, 1e-6));
  EXPECT_EQ(check({{"fc", found}}), "pass");
  for (const int64_t at : {1, 4321, 9999}) {
    EXPECT_EQ(check_changed(found, [&](Tensor& t) { t[at] += 2e-3; }), "unknown in fc") << at;
  }
  EXPECT_THAT(last.out, HasSubstr("slice 1 along axis 1 and slices 94 to 112 along axis 2"));
  EXPECT_EQ(check_changed(found, [](Tensor& t) { t[t.count() - 2] = 0; }), "tail in fc");
  EXPECT_EQ(check_changed(found, [](Tensor& t) { t[777] = NAN; }), "non-finite in fc");
  EXPECT_THAT(last.out, HasSubstr("the first is [0,2,177]"));
  EXPECT_EQ(check_changed(found, [](Tensor& t) { std::swap(t[500], t[501]); }), "unknown in fc");
  EXPECT_EQ(check_changed(found, [](Tensor& t) { std::ranges::reverse(t.values); }),
            "unknown in fc");
  EXPECT_THAT(last.out, HasSubstr("reordered"));
  EXPECT_EQ(check({{"fc", as(DType::f32, found, 1 + 1.2e-5)}}), "scale in fc");
  EXPECT_EQ(check({{"fc", normal(1, {3, 16, 301})}}), "layout in fc");
}

TEST_F(DumpGoldens, ASketchSeesOneRowOrChannelThroughTheNoiseOfBf16) {
  const Tensor exact = normal(1, {256, 256});
  sketch(exact, {"--precision", "bf16"});
  const Tensor found = as(DType::bf16, exact);
  EXPECT_EQ(check({{"fc", found}}), "pass");
  for (const int64_t stride : {1, 256}) {
    const auto lose = [&](Tensor& t) {
      for (int64_t i = 0; i < 256; ++i) t[i * stride + 40 * (257 - stride)] = 0;
    };
    EXPECT_THAT(check_changed(found, lose), testing::EndsWith("in fc"));
    EXPECT_THAT(last.out, HasSubstr(fmt::format("32 to 47 along axis {}", int(stride > 1))));
  }
}

TEST_F(DumpGoldens, ASketchSeesAFactorBehindALargeOffset) {
  const auto logits = [](double factor) {
    Tensor tensor = normal(1, {64, 512}, 2 * factor);
    for (double& value : tensor.values) value -= 100;
    return as(DType::f32, tensor);
  };
  sketch(logits(1), {"--precision", "bf16"});
  EXPECT_EQ(check({{"fc", as(DType::bf16, logits(1))}}), "pass");
  EXPECT_EQ(check({{"fc", as(DType::bf16, logits(1.4))}}), "scale in fc");
}

TEST_F(DumpGoldens, ASketchHoldsIntegersAndGivenTolerancesExactly) {
  std::string ids(size_t{8} * 20000, '\x40');
  const auto saved = [&] { return scratch.write("ids.npy", npy("<i8", "20000,", ids)); };
  ASSERT_THAT(accept({saved(), "--max-size", "0"}), exits(0, "1 of 1 tensors kept as sketches"));
  EXPECT_EQ(files(golden, saved()), "pass");
  ids[size_t{8} * 12345] ^= 1;  // below a double's last bit
  EXPECT_EQ(files(golden, saved()), "unknown in ids");

  const Tensor exact = normal(1, {100, 200});
  sketch(exact, {"--atol", "0.001"});
  EXPECT_EQ(check_changed(exact, [](Tensor& t) { t[4321] += 9e-4; }), "pass");
  EXPECT_THAT(check_changed(exact, [](Tensor& t) { t[4321] += 2e-3; }), Not("pass"));
  EXPECT_EQ(check({{"fc", exact}}, {"--atol", "100"}), "pass");
  EXPECT_EQ(check({{"fc", normal(2, exact.shape)}}, {"--atol", "100"}), "inconclusive");
}

TEST_F(DumpGoldens, ASketchHoldsWholeNumbersAmongFloatsExactly) {
  for (const int64_t columns : {1, 6, 40}) {
    Tensor table = normal(1, {24000 / columns, columns}, 300);
    for (int64_t i = columns - 1; i < table.count(); i += columns) table[i] = double(i * 7 % 499);
    sketch(table);
    const Tensor found = as(DType::f16, table);
    EXPECT_EQ(check({{"fc", found}}), "pass") << last.out;
    // This type cannot hold them all.
    EXPECT_EQ(check({{"fc", as(DType::bf16, table)}}), "pass") << last.out;
    EXPECT_EQ(check_changed(found, [](Tensor& t) { t[1199] += 1; }), "unknown in fc") << columns;
    EXPECT_THAT(last.out, HasSubstr("holds whole numbers"));
  }
}

TEST_F(DumpGoldens, ASketchPassesNoMissingBiasInChannelsThatShareBuckets) {
  const auto layers = [](double noise, double last_noise, double bias) {
    Named tensors;
    for (uint32_t i = 0; i < 3; ++i) {
      const Tensor errors = normal(10 + i, {32, 384}, i == 2 ? last_noise : noise);
      tensors.push_back({fmt::format("fc{}", i), plus(normal(i, errors.shape), errors)});
    }
    const Tensor biases = normal(20, {384}, bias);
    Tensor& biased = tensors[2].tensor;
    for (int64_t i = 0; i < biased.count(); ++i) biased[i] += biases[i % 384];
    return tensors;
  };
  ASSERT_THAT(accept({npz("a.npz", layers(0, 0, 0)), "--max-size", "0", "--precision", "bf16"}),
              exits(0, "3 of 3 tensors kept as sketches"));
  EXPECT_EQ(check(layers(0.01, 0.03, 0)), "pass");
  EXPECT_EQ(check(layers(0.01, 0.005, 0.03)), "inconclusive");
}

TEST_F(DumpGoldens, FillersHideNothingInASketch) {
  for (const double filler : {-1e4, -1e9, -HUGE_VAL}) {
    Tensor scores = normal(1, {128, 128});
    for (int64_t i = 0; i < scores.count(); ++i) scores[i] += i % 128 > i / 128 ? filler : 0;
    scores = as(DType::f32, scores);
    sketch(scores);
    EXPECT_EQ(check({{"fc", plus(scores, normal(2, scores.shape, 1e-6))}}), "pass") << filler;
    EXPECT_THAT(check_changed(scores, [](Tensor& t) { t[12803] += 0.01; }), Not("pass"));
    EXPECT_THAT(check_changed(scores, [](Tensor& t) { t[100] = 0.5; }), Not("pass"));
    EXPECT_THAT(last.out, HasSubstr("compare the masks"));
  }
}

TEST_F(DumpGoldens, ASketchFollowsPaddingAndLayout) {
  Tensor mask({DType::i32, {2, 16}}, std::vector<double>(32, 1));
  mask[31] = 0;
  Named tensors{{"attention_mask", mask}, {"fc", normal(1, {2, 16, 512})}};
  ASSERT_THAT(accept({npz("a.npz", tensors), "--max-size", "0"}), exits(0, "1 of 2 tensors"));
  tensors[1].tensor(1, 15, 3) = 9;
  EXPECT_EQ(check(tensors), "pass");
  tensors[1].tensor(1, 14, 3) = 9;
  EXPECT_EQ(check(tensors), "unknown in fc");

  const Tensor wide = normal(1, {64, 256});
  Tensor tall = normal(1, {256, 64});
  for (int64_t i = 0; i < wide.count(); ++i) tall(i % 256, i / 256) = wide[i];
  sketch(wide);
  EXPECT_EQ(check({{"fc", tall}}), "layout in fc");
  EXPECT_EQ(check({{"fc", tall}}, {"--any-layout"}), "pass");
}

// The signs, buckets and hashes of a stored sketch must stay as they are.
TEST_F(DumpGoldens, OfVersion1StillJudge) {
  golden = fixtures + "../dump-golden-v1.h5";
  Tensor ramp({DType::f32, {4, 32, 128}});
  for (int64_t i = 0; i < ramp.count(); ++i) ramp[i] = double(i * 7919 % 1021) / 64;
  EXPECT_EQ(check({{"fc", ramp}}, {"--exact"}), "pass");
  EXPECT_EQ(check({{"fc", plus(ramp, normal(1, ramp.shape, 1e-5))}}), "pass");
  EXPECT_EQ(check_changed(ramp, [](Tensor& t) { t[5000] += 0.1; }), "unknown in fc");
}

}  // namespace
}  // namespace lockstep
