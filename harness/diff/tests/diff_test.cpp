// What `lockstep diff` reports, and that `check` and `eval` name the same causes.

#include <unistd.h>

#include <array>
#include <nlohmann/json.hpp>

#include "engine/base/text.hpp"
#include "harness/diff/tests/fixture.hpp"

namespace lockstep {
namespace {

TEST_F(Diff, ReportsTheFirstDivergenceAndCollapsesTheRest) {
  const Named expected = named({"input", "pool1", "conv2", "b", "a"});
  Named actual = expected;
  for (const size_t i : {2, 3, 4}) actual[i].tensor = as(DType::f32, actual[i].tensor, 2);
  EXPECT_EQ(dumps(expected, actual), "scale in conv2");
  EXPECT_THAT(last.out, testing::ContainsRegex("^FAIL  first divergence: conv2 .last good: pool1.\n"
                                               " +scale: every element is 2 times.*\n +worst: .*\n"
                                               " +try: .*\n +2 later tensors inherit the error\n"
                                               "  tolerance for f32: 1.5e-05"));
  EXPECT_EQ(files(folder("expected", expected), npz("actual.npz", actual)), "scale in conv2");
  EXPECT_EQ(files(folder("expected", expected), folder("actual", actual)), "scale in a");
  EXPECT_THAT(last.out, HasSubstr("the order is a guess"));
  actual[0].tensor = normal(99);
  EXPECT_EQ(dumps(expected, actual), "inputs-differ in input");
  EXPECT_EQ(files(folder("expected", expected), folder("actual", actual)),
            "inputs-differ in input");
}

TEST_F(Diff, TheDocumentMayGoIntoAPipe) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const std::string file = fixtures + "one.pb";
  const std::string copy = scratch.write("copy.pb", read_file(file));
  last = lockstep({"diff", file, copy, "--json", fmt::format("/dev/fd/{}", ends[1])});
  close(ends[1]);
  EXPECT_EQ(last.exit, 0) << last.err;
  EXPECT_THAT(read_file(fmt::format("/dev/fd/{}", ends[0])), HasSubstr(R"("verdict": "pass")"));
  close(ends[0]);
}

TEST_F(Diff, EvalGivesTheSameCauses) {
  write_examples(scratch, "data/train", 40);
  write_examples(scratch, "data/t10k", 40);
  lockstep({"train", scratch.write("net.toml", small_network), "--data", scratch / "data",
            "--epochs", "1", "--save", scratch / "net.h5"});
  plant("conv2d", [](const Call& call, const Arguments& a, const Plan& correct) {
    correct.run(a);
    for (float& value : std::span(a.out(0), call.outputs[0].count())) value += 0.5F;
  });
  last =
      lockstep({"eval", scratch / "net.h5", "--backend", "planted", "--json", scratch / "e.json"});
  EXPECT_THAT(last.out, HasSubstr("offset: every element is off by +0.5"));
  EXPECT_THAT(read_file(scratch / "e.json"), HasSubstr(R"("cause": "offset")"));
}

TEST_F(Diff, CheckGivesTheSameCauses) {
  plant("conv2d", [](const Call& call, const Arguments& a, const Plan& correct) {
    correct.run(a);
    std::fill_n(a.out(0) + call.outputs[0].count() - 3, 3, 0.0F);
  });
  last = lockstep({"check", "conv2d/plain", "--backend", "planted", "--json", scratch / "c.json"});
  EXPECT_THAT(last.out, HasSubstr("tail: 3 of 200 elements differ, all among the last 3"));
  EXPECT_THAT(read_file(scratch / "c.json"), HasSubstr(R"("cause": "tail")"));
}

TEST_F(Diff, GivesTheKnownAnswersOnTheSharedDumps) {
  const std::string root = LOCKSTEP_SHARED_DATA "/dumps/";
  if (!fs::exists(root)) GTEST_SKIP() << root << " is missing";
  const auto manifest = nlohmann::json::parse(read_file(root + "manifest.json"));
  ASSERT_FALSE(manifest.empty());
  for (const auto& entry : manifest) {
    const auto text = [&](const char* key) { return entry[key].get<std::string>(); };
    EXPECT_EQ(files(root + text("expected"), root + text("actual")),
              text("verdict") == "pass" ? "pass" : text("cause") + " in " + text("first"))
        << text("scenario");
  }
}

}  // namespace
}  // namespace lockstep
