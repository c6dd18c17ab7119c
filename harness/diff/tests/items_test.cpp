// What earns a pass, what is waived, and what is not judged.

#include <cmath>

#include "engine/base/text.hpp"
#include "harness/diff/tests/fixture.hpp"

namespace lockstep {
namespace {

using namespace std::string_literals;

TEST_F(Diff, AgreementWithoutNumbersEarnsNoPass) {
  const double nan = std::nan("");
  const auto both = [&](const Words& names, const std::vector<double>& second) {
    Named tensors = named(names);
    tensors[1].tensor = {{DType::f32, {std::ssize(second)}}, second};
    return dumps(tensors, tensors);
  };
  for (const std::vector<double>& out :
       {std::vector{nan, nan}, {nan, 0}, {HUGE_VAL, -HUGE_VAL}, {-HUGE_VAL}, {HUGE_VAL, 0}}) {
    EXPECT_EQ(both({"fc", "out"}, out), "inconclusive") << out[0];
  }
  EXPECT_EQ(both({"fc", "out"}, {nan, nan, 0.5}), "pass");
  EXPECT_EQ(both({"fc", "mask"}, {-HUGE_VAL}), "pass");
  EXPECT_EQ(both({"fc", "attn_bias"}, {-HUGE_VAL}), "pass");
  EXPECT_EQ(both({"fc", "fc_bias", "out"}, {-HUGE_VAL}), "inconclusive");
  EXPECT_EQ(both({"fc", "out"}, {-HUGE_VAL, 0}), "pass");
  EXPECT_EQ(both({"fc", "scores", "out"}, {-HUGE_VAL}), "pass");
  EXPECT_EQ(both({"input", "mask"}, {-HUGE_VAL}), "inconclusive");
  EXPECT_EQ(both({"fc", "boxes"}, {}), "pass");
  EXPECT_EQ(both({"input", "boxes"}, {}), "inconclusive");
  EXPECT_EQ(pair(normal(1), normal(2), {"--atol", "100"}), "inconclusive");
}

TEST_F(Diff, ATensorBelowAtolNeedsALaterOneOrItsTypesTolerance) {
  const auto second_faint = [&](const Words& names, double gain) {
    Named expected = named(names);
    expected[1].tensor = normal(1, {50}, 1e-4);
    Named actual = expected;
    actual[1].tensor = as(DType::f32, actual[1].tensor, gain);
    return dumps(expected, actual, {"--atol", "1e-3"});
  };
  EXPECT_EQ(second_faint({"fc", "head"}, 0), "inconclusive");
  EXPECT_EQ(second_faint({"fc", "output", "aux"}, 0), "inconclusive");
  EXPECT_EQ(second_faint({"fc", "output"}, 1 + 1e-6), "pass");
  EXPECT_EQ(second_faint({"fc", "inner", "head"}, 0), "pass");
  EXPECT_THAT(last.out, HasSubstr("2 tensors agree, and 1 inner one is too faint"));
}

TEST_F(Diff, TheInputsAloneEarnNoPassAndAnExtraTensorNeedsALaterOne) {
  const auto verdict = [&](const char* expected, const char* actual, const Words& flags = {}) {
    const auto tensors = [](const char* names) {
      Named all = named(split(names, " "));
      for (auto& [name, x] : all) x = as(DType::f32, normal(1), name == "nan" ? std::nan("") : 1);
      return all;
    };
    return dumps(tensors(expected), tensors(actual), flags);
  };
  for (const char* inputs : {"x", "input_ids attention_mask labels", "body/0_input", "input label",
                             "input_img mask", "input_embeds attn_mask"}) {
    EXPECT_EQ(verdict(inputs, inputs), "inconclusive") << inputs;
  }
  for (const char* computed : {"x input_layernorm", "image pred_mask", "x step_1"}) {
    EXPECT_EQ(verdict(computed, computed), "pass") << computed;
  }
  const Named counted{{"input", normal(1)}, {"step", {{DType::i32, {}}, {3}}}};
  EXPECT_EQ(dumps(counted, counted), "inconclusive");
  EXPECT_EQ(verdict("input fc", "input", {"--common"}), "inconclusive");
  EXPECT_EQ(verdict("fc1/input fc2/input", "fc1/input fc2/input"), "pass");
  EXPECT_EQ(verdict("b", "input a b"), "pass");
  EXPECT_EQ(verdict("logits", "logits debug"), "pass");
  EXPECT_EQ(verdict("b", "nan b"), "inconclusive");
  EXPECT_EQ(verdict("output_1", "output_0 output_1"), "inconclusive");
  EXPECT_EQ(verdict("input a", "input a b"), "inconclusive");
  EXPECT_EQ(verdict("input a", "input a b", {"--common"}), "pass");
  EXPECT_EQ(verdict("a b", "net.a net.b", {"--map", scratch.write("map", "b = -")}), "pass");
}

TEST_F(Diff, AFileAgainstItselfEarnsNoPass) {
  const std::string expected = folder("expected", named({"input", "a", "b"}));
  EXPECT_EQ(files(expected, expected + "/../expected"), "inconclusive");
  for (const std::string name : {"/input.npy", "/b.npy"}) {
    const std::string actual = folder("actual", named({"input", "a", "b"}));
    fs::remove(actual + name);
    fs::create_hard_link(expected + name, actual + name);
    EXPECT_EQ(files(expected, actual), name == "/b.npy" ? "inconclusive" : "pass");
  }
  const std::string two = npz("two.npz", {{"cpu", normal(1)}, {"gpu", normal(1)}});
  EXPECT_EQ(files(two, two, {"--common", "--map", scratch.write("map", "cpu = gpu")}), "pass");
}

TEST_F(Diff, ASkippedEntryThatMayHoldResultsIsNotJudged) {
  const auto beside = [&](const std::string& name, const std::string& text, const char* other,
                          const Words& flags = {}) {
    const Words sides{folder("expected", named({"a"})), folder("actual", named({"a"}))};
    scratch.write("expected/" + name, text);
    scratch.write("actual/" + name, other);
    return files(sides[0], sides[1], flags);
  };
  for (const auto& [name, text] : {std::pair{"out.bin", "abcd"},
                                   {"out", "\xCD\xCC\x8C\x3F"},
                                   {"out.pkl", "\x80\4\x95"},
                                   {"fc.txt", "1.5 nan\n2 3"},
                                   {"meta_fc.txt", "1.5 nan\n2 3"},
                                   {"scores.yaml", "loss: 0.3"},
                                   {"classes.json", R"([{"id": "a", "is": 7}])"},
                                   {"caption.txt", "a cat"},
                                   {"run.json", R"({"name": "a", "loss": 0.3})"}}) {
    EXPECT_EQ(beside(name, text, "1", {"--common"}), "inconclusive") << name;
    EXPECT_EQ(beside(name, text, text), "pass") << name;
    EXPECT_EQ(beside(name, text, "1", {"--map", scratch.write("map", name + " = -"s)}), "pass");
  }
  EXPECT_EQ(beside("README", "caf\xE9", "1"), "pass");
  EXPECT_EQ(beside("output.log", "step 1 loss 0.3", "done"), "pass");
  EXPECT_EQ(beside("run.txt", "torch 2.1 on cpu", "the port"), "pass");
  EXPECT_EQ(beside("config.json", R"({"cfg": {"eps": 1e-5}})", "{}"), "pass");
}

TEST_F(Diff, ASafetensorOfAnUnknownTypeIsNotJudgedAndTheRestAre) {
  const auto save = [&](const std::string& name, const std::string& type, const char* data) {
    const std::string header = R"({"q":{"dtype":")" + type +
                               R"(","shape":[2],"data_offsets":[0,1]},)"
                               R"("out":{"dtype":"U8","shape":[1],"data_offsets":[1,2]}})";
    return scratch.write(name + ".safetensors", safetensors(header, 0) + data);
  };
  const std::string expected = save("expected", "F4", "ab");
  EXPECT_EQ(files(expected, save("same", "F4", "ab")), "pass");
  EXPECT_EQ(files(expected, save("other_bytes", "F4", "cb")), "inconclusive");
  EXPECT_EQ(files(expected, save("other_type", "I4", "ab")), "inconclusive");
  EXPECT_EQ(lockstep({"diff", expected, save("other_out", "F4", "ac")}).exit, 1);
  const std::string known = scratch.write(
      "known.safetensors", replaced(read_file(save("known", "U8", "ab")), "[2]", "[1]"));
  EXPECT_EQ(files(expected, known), "inconclusive");
  EXPECT_EQ(lockstep({"diff", known, scratch / "other_out.safetensors"}).exit, 1);
  EXPECT_THAT(lockstep({"diff", expected, scratch / "same.safetensors"}).out,
              HasSubstr("not read as a tensor"));

  for (const std::string side : {"left/", "right/"}) {
    save(side + "1", "F4", "ab");
    save(side + "2", "F4", "cb");
  }
  EXPECT_EQ(files(scratch / "left", scratch / "right"), "pass");
}

TEST_F(Diff, ATensorWhosePartnerCannotBeReadIsNotJudgedAndTheRestAre) {
  const std::string right = npz("right.npz", {{"a.b", normal(1)}, {"logits", normal(2)}});
  const std::string wrong = npz("wrong.npz", {{"a.b", normal(1)}, {"logits", normal(3)}});
  for (const char* type : {"|S8", "<M8[s]", "|V8", "|O"}) {
    for (const char* name : {"a.b.npy", "a/b.npy"}) {
      SCOPED_TRACE(type + " in "s + name);
      const std::string odd =
          zip("odd.npz", {{name, npy(type, "", "12345678")}, {"logits.npy", npy(normal(2))}});
      for (const auto& [expected, actual] : {std::pair{right, odd}, {odd, right}}) {
        EXPECT_EQ(files(expected, actual), "inconclusive");
        EXPECT_THAT(last.out, HasSubstr("OPEN  tensor a.b: in " + odd));
        EXPECT_EQ(files(expected, actual, {"--common"}), "inconclusive");
        EXPECT_EQ(files(expected, actual, {"--map", scratch.write("map", "a*b = -")}), "pass");
      }
      EXPECT_THAT(files(wrong, odd), testing::EndsWith(" in logits"));
    }
  }
}

TEST_F(Diff, StringsMustBeEqualUnlessTheyAreSettings) {
  const auto against_cat = [&](const std::string& name, const std::string& other) {
    return files(zip("a.npz", {{"fc.npy", npy(normal(1))}, {name, npy("|S4", "", "cat\0"s)}}),
                 zip("b.npz", {{"fc.npy", npy(normal(1))}, {name, other}}));
  };
  EXPECT_EQ(against_cat("output.npy", npy("<U3", "", "c\0\0\0a\0\0\0t\0\0\0"s)), "pass");
  EXPECT_EQ(against_cat("output.npy", npy("|S3", "", "dog")), "inconclusive");
  EXPECT_EQ(against_cat("device.npy", npy("|S3", "", "dog")), "pass");
}

TEST_F(Diff, CommonWaivesNoResultForItsNameAlone) {
  const auto verdict = [&](const Words& expected, const Named& ends, Words flags = {}) {
    Named actual = named({"input", "fc"});
    actual.insert(actual.end(), ends.begin(), ends.end());
    flags.emplace_back("--common");
    return dumps(named(expected), actual, flags);
  };
  const Tensor wrong = normal(9);
  for (const auto& [ours, theirs] : {std::pair{"logits", "output"}, {"head", "Gemm_5"}}) {
    const Words names{"input", "fc", ours};
    EXPECT_EQ(verdict(names, {{"extra", wrong}, {theirs, normal(2)}}), "pass") << last.out;
    EXPECT_EQ(verdict(names, {{theirs, as(DType::f32, normal(2), 1.01)}}), "inconclusive");
    EXPECT_THAT(last.out, HasSubstr("differs from "s + theirs));
    EXPECT_EQ(verdict(names, {{theirs, wrong}}, {"--map", scratch.write("map", "fc = fc")}),
              "inconclusive");
    EXPECT_EQ(verdict(names, {{theirs, wrong}}, {"--map", scratch.write("map", ours + " = -"s)}),
              "pass");
    EXPECT_EQ(verdict(names, {}), "pass");
  }
  EXPECT_EQ(verdict({"input", "fc", "logits"}, {{"output", normal(2, {19, 50})}}), "inconclusive");
  const Words two{"input", "fc", "boxes", "scores"};
  EXPECT_EQ(verdict(two, {{"b", normal(2)}, {"s", normal(3)}}), "pass");
  EXPECT_EQ(verdict(two, {{"b", wrong}, {"s", normal(3)}}), "inconclusive");
  EXPECT_EQ(verdict({"input", "fc", "inner", "out"}, {{"other", wrong}, {"out", normal(3)}}),
            "pass");
}

}  // namespace
}  // namespace lockstep
