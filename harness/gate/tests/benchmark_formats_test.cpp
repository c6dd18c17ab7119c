// The reports of pytest-benchmark and hyperfine. Their times are made up.

#include "harness/gate/benchmark_json.hpp"
#include "harness/gate/sections.hpp"
#include "harness/tests/support.hpp"

namespace lockstep::gate {
namespace {

/// Within 1% of `usual`, but for every tenth, which takes `tenth` times as long.
std::vector<double> made_up_rounds(double usual, double tenth = 1, int count = 1000) {
  std::vector<double> rounds;
  rounds.reserve(count);
  for (int i = 0; i < count; ++i) {
    rounds.push_back(usual * (1 + 0.01 * std::sin(i)) * (i % 10 == 0 ? tenth : 1));
  }
  return rounds;
}

Json pytest_report(const std::vector<double>& rounds, bool with_data) {
  Json stats{{"rounds", rounds.size()},
             {"mean", bisect::mean(rounds)},
             {"median", median(rounds)},
             {"stddev", bisect::estimate_mean(rounds).error * std::sqrt(double(rounds.size()))},
             {"iqr", 0.014 * median(rounds)}};
  if (with_data) stats["data"] = rounds;
  const Json test{{"name", "t"}, {"fullname", "a.py::t"}, {"stats", stats}};
  return {{"machine_info", {{"node", "n"}, {"cpu", {{"count", 2}, {"hz_actual", 1}}}}},
          {"benchmarks", Json::array({test})}};
}

Json hyperfine_result(const std::string& command, double seconds, const Json& last_code = 0) {
  return {{"command", command},
          {"times", made_up_rounds(seconds, 1, 10)},
          {"exit_codes", Json::array({0, last_code})}};
}

std::string hyperfine_report(const std::vector<Json>& results) {
  return Json{{"results", results}}.dump(2);
}

State state_between(const std::string& before, const std::string& after, const std::string& name) {
  return judge_times(name, parse_benchmarks(before, "a").timings.at(name),
                     parse_benchmarks(after, "b").timings.at(name), false, 0.05, 0.01, true)
      .state;
}

TEST(PytestBenchmark, IsJudgedWithOrWithoutItsRawData) {
  for (const int raw : {0, 1, 2, 3}) {
    SCOPED_TRACE(raw);
    const auto state = [&](const std::vector<double>& before, const std::vector<double>& after) {
      return state_between(pytest_report(before, raw % 2 == 1).dump(),
                           pytest_report(after, raw / 2 == 1).dump(), "a.py::t");
    };
    EXPECT_EQ(state(made_up_rounds(1), made_up_rounds(1.01)), State::passed);
    EXPECT_EQ(state(made_up_rounds(1, 3), made_up_rounds(1, 3)), State::passed);
    EXPECT_EQ(state(made_up_rounds(1, 3), made_up_rounds(1.15)), State::failed);
    EXPECT_EQ(state(made_up_rounds(1), made_up_rounds(1, 5)), State::not_judged);
  }
}

TEST(PytestBenchmark, NamesItsMachineAndWhatIsWrong) {
  Json report = pytest_report({1, 2}, true);
  EXPECT_EQ(parse_benchmarks(report.dump(), "a").machine,
            (Machine{{"host_name", "n"}, {"num_cpus", "2"}}));
  report["benchmarks"][0]["stats"]["data"][1] = nullptr;
  EXPECT_THAT([&] { parse_benchmarks(report.dump(), "a"); },
              testing::ThrowsMessage<InputError>(
                  testing::HasSubstr("a: benchmarks[0]: its 'data' has null")));
}

TEST(Hyperfine, ACommandThatFailsIsNotFast) {
  const auto state = [](const Json& after) {
    return state_between(hyperfine_report({hyperfine_result("x", 1)}), hyperfine_report({after}),
                         "x");
  };
  EXPECT_EQ(state(hyperfine_result("x", 1.01)), State::passed);
  EXPECT_EQ(state(hyperfine_result("x", 1.2)), State::failed);
  EXPECT_EQ(state(hyperfine_result("x", 0.5, 1)), State::failed);
  EXPECT_EQ(state(hyperfine_result("x", 0.5, nullptr)), State::failed);
  EXPECT_EQ(state(hyperfine_result("x", 0)), State::failed);
  EXPECT_EQ(state({{"command", "x"}, {"mean", 2}, {"stddev", nullptr}}), State::failed);
}

TEST(Hyperfine, ItsReportsInAPipeCountOnce) {
  const Json x = hyperfine_result("x", 1);
  const std::string pipe = hyperfine_report({x}) + hyperfine_report({x, hyperfine_result("x", 2)}) +
                           "\n" + hyperfine_report({hyperfine_result("y", 3)});
  using testing::Key;
  EXPECT_THAT(parse_benchmarks(pipe, "a").timings,
              testing::ElementsAre(Key("x"), Key("x (2)"), Key("y")));
}

}  // namespace
}  // namespace lockstep::gate
