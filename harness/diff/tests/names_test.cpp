// How names pair tensors and put them in order, with a map and without.

#include "harness/diff/tests/fixture.hpp"

namespace lockstep {
namespace {

TEST_F(Diff, FindsTheInputBehindAWeightOrLastInTheAlphabet) {
  for (const char* input : {"input", "x"}) {
    const Named expected = named({"bias", input, "fc"});
    Named actual = expected;
    actual[1].tensor = actual[2].tensor = normal(99);
    EXPECT_EQ(files(folder("expected", expected), folder("actual", actual)),
              fmt::format("inputs-differ in {}", input));
    if (input[0] == 'i') {
      EXPECT_EQ(dumps(expected, actual), "inputs-differ in input");
    }
  }
}

TEST_F(Diff, NumbersInNamesSortAsNumbers) {
  const Named expected = named({"layer1", "layer10", "layer2"});
  Named actual = expected;
  actual[1].tensor = actual[2].tensor = Tensor(expected[0].tensor.type());
  EXPECT_EQ(dumps(expected, actual), "zeros in layer2");
  EXPECT_THAT(last.out, HasSubstr("order: by the numbers in the names"));
}

TEST_F(Diff, MatchesNamesButNeverDifferentLayers) {
  EXPECT_EQ(dumps(named({"input", "model.a.w", "model.b"}), named({"input", "net/a/w:0", "net/b"})),
            "pass");
  EXPECT_EQ(dumps(named({"0_a", "1_b"}), named({"a", "b"})), "pass");
  EXPECT_EQ(dumps(named({"fc", ""}), named({"fc", ""})), "pass");
  EXPECT_EQ(dumps(named({"l1.out", "l2.out"}), named({"l1.out", "l3.out"})), "missing in l2.out");
  EXPECT_THAT(last.out, HasSubstr("l3.out: only in actual"));
  EXPECT_EQ(dumps(named({"l1.out"}), named({"l2.out"})), "missing in l1.out");
  EXPECT_EQ(dumps(named({"conv_1", "conv_2"}), named({"fc_1", "fc_2"})), "pass");
  EXPECT_THAT(last.out, HasSubstr("2 paired by their values"));
  EXPECT_EQ(dumps(named({"a", "b", "c", "module.d"}), named({"a", "b", "c", "d"})), "pass");
  EXPECT_EQ(dumps(named({"module.0"}), named({"0"})), "pass");
  EXPECT_EQ(dumps(named({"a", "b"}), named({"a"}), {"--common"}), "pass");
  EXPECT_EQ(dumps(named({"a"}), {{"b", normal(9)}}, {"--common"}), "missing in a");
}

TEST_F(Diff, AnAccentMayBeStoredApartFromItsLetter) {
  const Named apart = named({"cafe\u0301", "the\u0301.1"});
  EXPECT_EQ(dumps(apart, named({"caf\u00E9", "th\u00E9/1"})), "pass");
  EXPECT_EQ(dumps(apart, named({"cafe", "th\u00E9/1"})), "pass");
  EXPECT_THAT(last.out, HasSubstr("1 paired by their values"));
  const std::string map = scratch.write("map", "caf\u00E9 = \u00FC\nth\u00E9.* = \u00F6*");
  EXPECT_EQ(dumps(apart, named({"u\u0308", "o\u03081"}), {"--map", map}), "pass") << last.err;
}

TEST_F(Diff, TakesAMapAsEditorsSaveIt) {
  const auto with_map = [&](const std::string& text) {
    return dumps(named({"a b", "enc.1", "enc.2", "step"}), named({"é", "e1/out", "e2/out"}),
                 {"--map", scratch.write("map", text)});
  };
  for (const char* text :
       {"\xEF\xBB\xBF# names\r\n\"a b\" = é\r\n\r\nenc.*=e*/out # blocks\r\nstep\t= -",
        "expected,actual\na b,é,\n\"enc.*\",e*/out,\nstep,-,\n",
        R"( {"a b": "\u00e9", "enc.*": "e*\/out", "step": "-"})"}) {
    EXPECT_EQ(with_map(text), "pass") << last.err;
  }
  EXPECT_EQ(with_map("* = -"), "missing in a b");
  for (const auto& [text, message] : {std::pair{"\nstap = é", "map:2: "},
                                      {"stap = é", "did you mean 'step'?"},
                                      {"enc.1 = é\nenc.2 = é", "already covers 'é'"},
                                      {"step -> é", "map:1: a line must be"},
                                      {R"({"step": ["é"]})", "must be a name"},
                                      {R"({"step": "é",})", "not valid JSON"},
                                      {"step = \xE9", "map: offset 7: "}}) {
    EXPECT_EQ(with_map(text), "error");
    EXPECT_THAT(last.err, HasSubstr(message));
  }
}

}  // namespace
}  // namespace lockstep
