#include "bisect/metrics/metric.hpp"

#include "bisect/tests/support.hpp"

namespace lockstep::bisect {
namespace {

class Metrics : public testing::Test {
 protected:
  Reading read(const std::string& text, const std::string& command,
               std::optional<double> time_limit = {}) const {
    const std::unique_ptr<Metric> metric = Metric::parse(text);
    const File output = File::in_memory();
    const File errors = File::in_memory();
    const fs::path tree = repo.path();
    metric->prepare(tree);
    const Termination termination =
        run_process({{"sh", "-c", command}, tree, {}, time_limit}, output, errors);
    return metric->read({termination, tree, output, errors});
  }
  /// Why there is no value.
  std::string problem(const std::string& text, const std::string& command) const {
    const Reading reading = read(text, command);
    return reading.value ? "there is a value" : reading.problem;
  }

  ScratchRepository repo;
};

TEST_F(Metrics, ExitCountsEveryFailureButOneToStart) {
  EXPECT_EQ(read("exit", "true").value, 0);
  EXPECT_EQ(read("exit", "exit 3").value, 1);
  EXPECT_EQ(read("exit", "kill -KILL $$").value, 1);
  EXPECT_EQ(read("exit", "sleep 600", 0.01).value, 1);
  EXPECT_TRUE(read("exit", "exit 125").untestable);
  EXPECT_THAT(problem("exit", "./absent"), HasSubstr("exited with 127"));
}

TEST_F(Metrics, TimeTakesAHangAsSlowButAFailureNotAsFast) {
  EXPECT_GE(read("time", "sleep 0.02").value, 0.02);
  EXPECT_EQ(read("time", "sleep 600", 0.01).value, 0.01);
  EXPECT_EQ(problem("time", "echo no data >&2; exit 1"), "the run exited with 1: no data");
}

TEST_F(Metrics, RegexTakesTheLastMatchOnEitherStream) {
  EXPECT_EQ(read(R"(regex:^loss (\S+)$)", "echo loss 2; echo loss -1.5e-3").value, -1.5e-3);
  EXPECT_EQ(read("regex:loss=(.*)", R"(printf 'loss= +4\r\n' >&2; exit 1)").value, 4);
  EXPECT_EQ(read("regex:[0-9.]*", "echo took 0.25 s").value, 0.25);
  EXPECT_EQ(read("regex:.*=(.*)", "head -c 1000000 /dev/zero; echo =7").value, 7);
}

TEST_F(Metrics, RegexDoesNotGuess) {
  EXPECT_THAT(problem("regex:loss (.*)", "echo done"), HasSubstr("nothing that matches"));
  EXPECT_THAT(problem("regex:loss (.*)", "echo loss nan"), HasSubstr("'nan', which is not a fin"));
  EXPECT_THAT(problem("regex:loss (.*)", "echo loss 1,5"), HasSubstr("'1,5'"));
  EXPECT_THAT(problem("regex:loss .*", "echo loss 1"), HasSubstr("put the number in ( )"));
  EXPECT_THAT(problem("regex:loss (.*)", "echo loss 1; kill $$"), HasSubstr("died of SIGTERM"));
}

TEST_F(Metrics, RegexTakesNoEarlierValueForOneThatIsNotFinite) {
  const std::string digits = R"(regex:loss (\d\.\d\d)\b)";
  EXPECT_THAT(problem(digits, "echo loss 0.50; echo loss nan"), HasSubstr("NaN or infinite"));
  EXPECT_THAT(problem(digits, "echo loss 0.50 loss -Infinity >&2"), HasSubstr("NaN or infinite"));
  EXPECT_EQ(read(digits, "echo loss nan; echo loss 0.50; echo loss info, best inf").value, 0.5);
}

TEST_F(Metrics, JsonReadsOnlyWhatThisRunWrote) {
  const std::string write = R"(echo '{"a": [1, 0.5, true, "x"]}' >out.json)";
  EXPECT_EQ(read("json:out.json#/a/1", write).value, 0.5);
  EXPECT_EQ(read("json:out.json#/a/2", write).value, 1);
  EXPECT_EQ(problem("json:out.json#/a/1", "true"), "the run did not write out.json");
  EXPECT_THAT(problem("json:out.json#/a/3", write), HasSubstr(R"(/a/3 is "x", which is not a)"));
  EXPECT_EQ(problem("json:out.json#/b", write), "out.json: key 'b' not found");
  EXPECT_THAT(problem("json:out.json#/a", "echo { >out.json"), HasSubstr("out.json: parse error"));
}

TEST(Metric, NamesWhatIsWrongWithItsText) {
  const auto error = [](const char* text) { return error_of([&] { Metric::parse(text); }); };
  EXPECT_THAT(error("regex:"), HasSubstr("needs a pattern"));
  EXPECT_THAT(error("regex:(a"), HasSubstr("'(a' is not valid: missing )"));
  EXPECT_THAT(error("json:out.json"), HasSubstr("needs a file and a pointer"));
  EXPECT_THAT(error("json:out.json#loss"), HasSubstr("'loss' is not a JSON pointer"));
}

}  // namespace
}  // namespace lockstep::bisect
