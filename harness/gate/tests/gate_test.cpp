// How stored times, checks and trainings are judged.

#include "harness/gate/devices.hpp"
#include "harness/gate/sections.hpp"
#include "harness/gate/tests/support.hpp"

namespace lockstep::gate_test {
namespace {

TEST(GateFiles, FailsOnlyTheBenchmarkThatSlowedBeyondTheMinimum) {
  const Gated gated = gate_files(
      benchmarks({{"fast", steady}, {"same", steady}, {"slight", steady}, {"slow", steady}}),
      benchmarks({{"fast", times(5e-4)},
                  {"same", times(1e-3)},
                  {"slight", times(1.03e-3)},
                  {"slow", times(1.1e-3)}},
                 "us"));
  EXPECT_EQ(gated.exit, 1);
  EXPECT_EQ(gated.changes(), Words{"speed: slow"});
  EXPECT_THAT(gated.out, AllOf(HasSubstr("+10.0%"), HasSubstr("could have seen a change of 5.")));
}

TEST(GateFiles, GivesNoVerdictThroughNoiseOrOnLoneTimes) {
  const std::string noisy = benchmarks({{"x", {60, 140, 80, 120, 100}}});
  EXPECT_EQ(gate_files(noisy, noisy).exit, 3);
  const Gated lone = gate_files(benchmarks({{"x", {100}}}), benchmarks({{"x", {100}}}));
  EXPECT_EQ(lone.exit, 3);
  EXPECT_THAT(lone.out, HasSubstr("--benchmark_repetitions"));
  EXPECT_EQ(gate_files(benchmarks({}), benchmarks({})).exit, 3);
}

TEST(GateFiles, HoldsItsAlarmsOverManyBenchmarks) {
  Random random(1, 0);
  const auto draw = [&] {
    std::map<std::string, std::vector<double>> all;
    for (int i = 0; i < 2000; ++i) all[std::to_string(i % 200)].push_back(random.uniform(80, 120));
    return benchmarks(all);
  };
  EXPECT_THAT(gate_files(draw(), draw()).changes(), testing::IsEmpty());
}

TEST(GateFiles, PutsOnlyAFewMildStraysDownToChance) {
  for (const auto& [slow, factor, exit] :
       {std::tuple{1, 1.8, 0}, {2, 2, 0}, {3, 1.5, 3}, {2, 2.9, 3}, {1, 3.2, 3}, {1, 5, 3}}) {
    std::vector<double> values = steady;
    values.resize(10, 100);
    const std::string before = benchmarks({{"x", values}});
    std::fill_n(values.begin(), slow, 100 * factor);
    const Gated gated = gate_files(before, benchmarks({{"x", values}}));
    EXPECT_EQ(gated.exit, exit) << gated.out;
    EXPECT_GT(gated.document["comparisons"][0]["detectable"], slow * (factor - 1) / 10);
  }
}

TEST(GateFiles, RefusesAnotherMachinesTimes) {
  const std::string here = benchmarks({{"x", steady}});
  const std::string there = benchmarks({{"x", times(2)}}, "ns", "b");
  const Gated gated = gate_files(here, there);
  EXPECT_EQ(gated.exit, 3);
  EXPECT_THAT(gated.out, HasSubstr("host_name was 'a', and is 'b'"));
  EXPECT_EQ(gate_files(here, there, {"--any-host"}).exit, 1);
  EXPECT_EQ(gate_files(here, replaced(there, "cpus\": 2", "cpus\": 8"), {"--any-host"}).exit, 3);
  EXPECT_EQ(gate_files(replaced(here, "context", "other"), here).exit, 3);
}

TEST(GateDevices, AnotherIsListedAndALostGpuGivesNoVerdict) {
  // With no kind, it is as an earlier release stored it.
  const auto on = [](const std::string& device, const std::string& kind = "") {
    gate::Record record{.machine = {{"processor", "EPYC"}, {"opencl", device}}};
    if (!kind.empty()) record.backends["opencl"] = {{"device", device}, {"kind", kind}};
    return record;
  };
  const gate::Record host = on("pthread-Xeon", "not a GPU");
  for (const auto& [base, head, state] : {std::tuple{on("H100", "GPU"), host, State::not_judged},
                                          {on("H100"), host, State::not_judged},
                                          {on("A100", "GPU"), on("H100", "GPU"), State::waived},
                                          {host, on("H100", "GPU"), State::waived},
                                          {on("Oclgrind", "not a GPU"), host, State::waived},
                                          {on("pthread-EPYC"), host, State::waived}}) {
    const gate::Comparisons changes = gate::compare_devices(base, head);
    ASSERT_EQ(changes.size(), 1);
    EXPECT_EQ(changes[0].state, state) << changes[0].summary;
  }
  EXPECT_THAT(gate::compare_devices(on("pthread-Xeon"), host), testing::IsEmpty());
}

TEST(GateFiles, EachBenchmarkOfEitherSideIsAnItem) {
  const std::string absent = benchmarks({{"x", steady}});
  const std::string timed = benchmarks({{"x", steady}, {"y", steady}});
  const auto with = [&](const std::string& key) {
    return replaced(timed, R"("name": "y")", fmt::format(R"("{}": true, "name": "y")", key));
  };
  const std::string broken = with("error_occurred");
  const std::string skipped = with("skipped");
  for (const std::string& after : {absent, broken, skipped}) {
    EXPECT_EQ(gate_files(timed, after).changes(), Words{"coverage: y"});
  }
  for (const std::string& before : {absent, skipped}) {
    EXPECT_EQ(gate_files(before, broken).changes(), Words{"speed: y"});
    EXPECT_EQ(gate_files(before, timed).exit, 0);
    EXPECT_EQ(gate_files(before, skipped).document["waived"][0]["name"], "y");
  }
  EXPECT_EQ(gate_files(skipped, skipped, {"x", "y"}).exit, 3) << "a filter came to nothing";
}

/// A file of 100 runs, of which every `period`th has the keys of `slow`.
std::string runs(const Json& usual, const Json& slow = Json::object(), int period = 1) {
  Json all;
  for (int i = 0; i < 100; ++i) {
    Json run = usual;
    if (i % period == 0) run.update(slow);
    run.update(
        {{"name", "x"}, {"real_time", run["real_time"].get<double>() * steady[i % 8] / 100}});
    all.push_back(run);
  }
  return Json{{"benchmarks", all}}.dump();
}

TEST(GateFiles, SeesASlowdownOfFewRunsOrCalls) {
  const Json plain{{"real_time", 1}, {"cpu_time", 1}};
  const Json slow{{"real_time", 20}, {"cpu_time", 20}};
  const Json earlier{{"real_time", 2}, {"cpu_time", 1}, {"steady_share", 0.5}};
  const Json own{
      {"real_time", 2}, {"steady_share", 0.5}, {"steady_time", 1}, {"steady_mean_time", 1}};
  const std::string released = R"({"format": "lockstep-baseline", "schema": 1, "commit": "",
    "environment": {}, "trainings": {}, "goldens": {}, "checks": [],
    "scope": {"filters": [], "backends": [], "sections": ["speed"], "suite": "", "data": ""},
    "timings": {"x": {"benchmark": "", "backend": "", "dtype": "f32", "threads": 0, "label": "",
      "wait_policy": "", "seconds": [1e-9, 1.01e-9, 0.99e-9], "yardstick": [], "calls": []}}})";
  const Json waits{{"real_time", 8}, {"steady_share", 0.125}};
  for (const auto& [what, before, after, exit] :
       std::vector<std::tuple<std::string, std::string, std::string, int>>{
           {"one run in five", runs(plain), runs(plain, slow, 5), 1},
           {"one run, which may be chance", runs(plain), runs(plain, slow, 100), 3},
           {"as the base", runs(plain, slow, 5), runs(plain, slow, 5), 0},
           {"waits or sleeps", runs(plain), runs(plain, {{"real_time", 20}}, 5), 3},
           {"slow calls", runs(own), runs(own, {{"steady_mean_time", 1.1}}), 1},
           {"a busy machine", runs(own), runs(own, waits), 0},
           {"an earlier bench's slow calls", runs(earlier), runs(earlier, {{"cpu_time", 1.5}}), 1},
           {"its waits or sleeps", runs(earlier), runs(earlier, waits), 3},
           {"more than all its time", runs(earlier), runs(own, {{"steady_mean_time", 5}}), 1},
           {"no mean in the base", released, runs(own, {{"steady_mean_time", 1.3}}), 3},
           {"stalls", released, runs(own, {{"steady_mean_time", 1.08}, {"stall_share", 0.07}}), 3},
           {"ordinary unevenness", released, runs(own, {{"steady_mean_time", 1.08}}), 0}}) {
    const Gated gated = gate_files(before, after);
    EXPECT_EQ(gated.exit, exit) << what << '\n' << gated.out << gated.err;
  }
}

/// A side whose `lockstep` is a script that answers with this JSON.
gate::Side answering(const Scratch& scratch, const std::string& setup, const std::string& json) {
  const std::string script = scratch.write(
      "lockstep",
      fmt::format("#!/bin/sh\n{}\nfor last; do :; done\ncat >$last <<E\n{}\nE", setup, json));
  std::filesystem::permissions(script, std::filesystem::perms::owner_all);
  return {.program = gate::Program{script}};
}

TEST(GateRuns, GrowLongOnlyForStallsThatShortOnesMiss) {
  for (const double stalls : {0.01, 0.1}) {
    const Scratch scratch;
    gate::Side side = answering(
        scratch, fmt::format(R"(case "$*" in *"seconds 0.10"*) s=0;; *) s={};; esac)", stalls),
        R"({"verdict": "pass", "benchmarks": [{"name": "x", "real_time": 1e7, "stall_share": $s}]})");
    side.record.timings["x"] = {"x"};
    gate::fit_run_length(side, "x", {});
    EXPECT_NEAR(side.record.timings["x"].run_seconds, stalls > 0.05 ? 2.2 : 0.1, 1e-9);
  }
}

TEST(GateChecks, PassOverNothingThatCheckDidNotPass) {
  const auto state = [](const std::string& keys) {
    const Scratch scratch;
    const gate::Side side = answering(scratch, "", fmt::format(R"({{"errors": [], {}}})", keys));
    return gate::failed_checks(side.runnable().check({}, {}, "quick")).at(0).state;
  };
  EXPECT_EQ(state(R"("verdict": "pass", "results": [
    {"case": "a", "backend": "b", "kernel": "c", "op": "d", "status": "melted"}])"),
            State::failed);
  EXPECT_EQ(state(R"("verdict": "inconclusive", "results": [])"), State::not_judged);
  EXPECT_EQ(state(R"("verdict": "pass", "results": [],
    "not_judged": [{"kind": "backend", "name": "cuda", "details": ["idle"]}])"),
            State::not_judged);
}

TEST(GateSeeds, AFewSpoiltOnesFailAndOtherRandomNumbersDoNot) {
  const auto side = [](uint64_t draws, const std::vector<int>& spoilt) {
    Random random(draws, 0);
    gate::Training training{.epochs = 1};
    for (int seed = 0; seed < 20; ++seed) {
      const double accuracy =
          random.uniform(0.99, 1) - 0.25 * double(std::ranges::count(spoilt, seed));
      training.curves.push_back({{random.uniform(0.1, 0.2)}, {accuracy}});
    }
    return gate::Side{{.trainings = {{"t", training}}}};
  };
  const auto state = [](gate::Side base, gate::Side head) {
    return gate::compare_curves(base, head, "t", {}, 0.003)[0].state;
  };
  EXPECT_EQ(state(side(1, {}), side(1, {12, 15, 19})), State::failed);
  EXPECT_EQ(state(side(1, {}), side(2, {12, 15, 19})), State::failed);
  EXPECT_EQ(state(side(1, {0}), side(1, {0, 12, 15, 19})), State::failed);
  EXPECT_EQ(state(side(1, {0, 1, 2}), side(2, {12, 15, 19})), State::passed) << "as many as before";
  EXPECT_EQ(state(side(1, {}), side(2, {7})), State::passed);
  EXPECT_EQ(state(side(1, {}), side(1, {7})), State::not_judged);
}

TEST(GateFiles, ReadsAggregates) {
  const std::string aggregates = R"({"benchmarks": [
    {"name": "x_mean", "run_name": "x", "aggregate_name": "mean", "repetitions": 10, "real_time": 120},
    {"name": "x_stddev", "run_name": "x", "aggregate_name": "stddev", "repetitions": 10, "real_time": 1},
    {"name": "x_cv", "run_name": "x", "aggregate_name": "cv", "real_time": 0.01, "items": NaN}]})";
  EXPECT_EQ(gate_files(benchmarks({{"x", steady}}), aggregates, {"--any-host"}).changes(),
            Words{"speed: x"});
}

TEST(GateFiles, NamesWhatIsWrongWithAFile) {
  const std::string good = benchmarks({{"x", steady}});
  for (const auto& [text, cause] : std::map<std::string, std::string>{
           {good.substr(0, 60), "not JSON in UTF-8: parse error"},
           {"[1]", "neither a baseline nor"},
           {replaced(good, "100.0", "\"fast\""), "benchmarks[0]: its real_time is \"fast\""},
           {R"({"format": "lockstep-baseline", "schema": 2})", "version 2"}}) {
    const Gated gated = gate_files(text, good);
    EXPECT_EQ(gated.exit, 2);
    EXPECT_THAT(gated.err, AllOf(HasSubstr("a.json: "), HasSubstr(cause)));
  }
}

TEST(CiReport, ShowsAFailureAsXmlAndAsAnAnnotation) {
  const Scratch scratch;
  const std::string name = "a<b & \"c\",\x01";
  setenv("GITHUB_ACTIONS", "true", 1);
  const Gated gated =
      gate_files(benchmarks({{name, steady}, {"x", steady}}),
                 benchmarks({{name, times(2)}, {"x", steady}}), {"--junit", scratch / "j.xml"});
  unsetenv("GITHUB_ACTIONS");
  EXPECT_THAT(
      gated.out,
      HasSubstr("\n::error title=speed%3A a<b & \"c\"%2C\\x01::100.00 ns -> 200.00 ns (+100.0%25"));
  EXPECT_THAT(read_file(scratch / "j.xml"),
              AllOf(HasSubstr(R"(tests="2" failures="1" errors="0")"),
                    HasSubstr(R"(name="a&lt;b &amp; &quot;c&quot;,\x01" time="0">)")));
}

TEST(CiReport, ARunThatCheckedNothingIsNotGreen) {
  const Scratch scratch;
  EXPECT_EQ(lockstep({"check", "nothing", "--op", "relu", "--junit", scratch / "j.xml"}).exit, 3);
  EXPECT_THAT(read_file(scratch / "j.xml"),
              AllOf(HasSubstr("errors=\"1\""), HasSubstr("matches no case")));
  EXPECT_EQ(lockstep({"check", "relu/small", "--op", "relu", "--backend", "cpu", "--junit",
                      scratch / "j.xml"})
                .exit,
            0);
  EXPECT_THAT(
      read_file(scratch / "j.xml"),
      HasSubstr(R"(<testcase classname="cpu.relu" name="relu/small cpu/simd" time="0" />)"));
}

}  // namespace
}  // namespace lockstep::gate_test
