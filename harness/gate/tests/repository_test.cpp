// Gates on Lockstep's own networks and on others' benchmarks, against revisions and baselines.

#include "bisect/tests/scratch_repository.hpp"
#include "harness/gate/program.hpp"
#include "harness/gate/tests/support.hpp"

namespace lockstep::gate_test {
namespace {

class GateRepository : public testing::Test, public bisect::ScratchRepository {
 protected:
  Gated gate(const std::string& base, Words more) const {
    more.insert(more.begin(), {"gate", "--base", base, "--repo", path(), "--work", beside("work")});
    return run(more);
  }
  std::string network_file() const { return path() / "cases/networks/tiny.toml"; }
  void set_network(const std::string& from = "relu", const std::string& to = "relu") const {
    const std::string text = read_file(shipped("cases") / "networks/xor.toml");
    write_file(network_file(), replaced(text.substr(0, text.find("[[check]]")), from, to));
  }
  std::string commit_with_goldens() {
    EXPECT_EQ(lockstep({"golden", "update", "--cases", path() / "cases"}).exit, 0);
    git({"add", "--all"});
    return commit();
  }
};

const std::string bench_script = R"(echo starting; echo "{
    \"benchmarks\": [{\"name\": \"x\", \"real_time\": $(cat built)}]}")";

TEST_F(GateRepository, RunsAnotherProjectsBenchmarksOnUncommittedWork) {
  const std::string base = commit({{"time", "100"}, {"bench", bench_script}});
  const Words commands{"--build", "cp time built", "--bench", "sh bench"};
  EXPECT_EQ(gate(base, commands).exit, 0);
  write_file(path() / "time", "120");
  EXPECT_EQ(gate(base, commands).changes(), Words{"speed: x"});
  EXPECT_EQ(git({"status", "--porcelain"}), " M time");
  std::filesystem::remove(path() / "time");
  EXPECT_EQ(gate(base, commands).changes(), Words{"build: this revision"});
  EXPECT_THAT(gate(base, {}).err, HasSubstr("nothing of this repository would be measured"));
}

TEST_F(GateRepository, DoesNotPassBeforeARareSlowRunCouldShow) {
  const std::string base = commit({{"built", "100"}, {"bench", bench_script}});
  const std::string count = shell_word(beside("runs").string());
  write_file(
      path() / "bench",
      fmt::format(
          "echo >>{0}; n=$(wc -l <{0}); echo $((n > 12 && n % 4 == 0 ? 900 : 100)) >built\n{1}",
          count, bench_script));
  EXPECT_EQ(gate(base, {"--bench", "sh bench"}).changes(), Words{"speed: x"});
}

TEST_F(GateRepository, NoOldOutputHidesAChangeThatTheBuildDoesNotTrack) {
  const std::string base = commit({{"time", "100"}, {"bench", bench_script}});
  const std::string count = "echo >> " + shell_word(beside("builds").string());
  const Words commands{"--build", count + "; [ -e built ] || cp time built", "--bench", "sh bench"};
  EXPECT_EQ(gate(base, commands).exit, 0);
  EXPECT_EQ(gate(base, commands).exit, 0);
  EXPECT_EQ(read_file(beside("builds")), "\n\n");
  write_file(path() / "time", "120");
  EXPECT_EQ(gate(base, commands).changes(), Words{"speed: x"});
}

TEST_F(GateRepository, ShardsMergeOnlyIfTheyBuiltTheSame) {
  set_network();
  const std::string base = commit_with_goldens();
  const auto run_shard = [&](const std::string& index, const std::string& build) {
    const Outcome shard =
        lockstep({"gate", "--base", base, "--repo", path(), "--work", beside("work"), "--cases",
                  path() / "cases", "--only", "error", "--backend", "cpu", "--build", build,
                  "--shard", index + "/2", "--json", path() / (index + ".json")});
    EXPECT_NE(shard.exit, 1) << shard.out;
  };
  const auto merged_with = [&](const std::string& build) {
    run_shard("2", build);
    return lockstep({"merge", path() / "1.json", path() / "2.json"});
  };
  const std::string sees_nothing_untracked = "test ! -e 1.json";
  run_shard("1", sees_nothing_untracked);
  EXPECT_EQ(merged_with(sees_nothing_untracked).exit, 0);
  EXPECT_THAT(merged_with("true").err, HasSubstr("build"));
  write_file(path() / "new", "");
  git({"add", "new"});
  EXPECT_THAT(merged_with(sees_nothing_untracked).err, HasSubstr("head"));
}

TEST_F(GateRepository, JudgesEachOfSeveralProgramsAndOnlyTheRevisionsOwn) {
  const std::string base = commit({{"a", "100"}, {"b", "100"}, {"bench", R"(echo "{
      \"benchmarks\": [{\"name\": \"$1\", \"real_time\": $(cat "${0%/*}/$1")}]}" >$BENCHMARK_OUT)"}});
  write_file(path() / "a", "300");
  const Words both{"--build", "git describe --always", "--bench", "sh ./bench a && sh ./bench b"};
  EXPECT_EQ(gate(base, both).changes(), Words{"speed: a"});
  const std::string users = fmt::format("sh '{}/bench' a", path().string());
  EXPECT_THAT(gate(base, {"--bench", users}).err, HasSubstr("both would run the same program"));
  EXPECT_EQ(gate(base, {"--bench", "cat b >/dev/null; " + users}).exit, 3);
  write_file(path() / "bench", "exit 1");
  EXPECT_EQ(gate(base, both).changes(), Words{"coverage: this revision"});
}

TEST_F(GateRepository, ATrainingThatIsNotFiniteFailsAndIsNoBaseline) {
  set_network();
  git({"add", "--all"});
  const std::string base = commit();
  set_network("learning_rate = 0.1", "learning_rate = 1e30");
  Words options{"--cases", path() / "cases", "--only", "accuracy"};
  EXPECT_THAT(gate(base, options).out, HasSubstr("stop being finite, and none of the base's does"));
  git({"add", "--all"});
  EXPECT_EQ(gate(commit(), options).exit, 3);
  options.insert(options.begin(), {"gate", "--baseline", beside("baseline.json"), "--accept"});
  EXPECT_EQ(lockstep(options).exit, 1);
}

TEST_F(GateRepository, TrainsANewNetworkAndKeepsToTheBaselinesSeeds) {
  set_network();
  const auto with = [&](Words more) {
    more.insert(more.begin(), {"gate", "--baseline", beside("b.json"), "--cases", path() / "cases",
                               "--only", "accuracy", "--backend", "cpu"});
    return run(more);
  };
  ASSERT_EQ(with({"--accept", "--seeds", "21"}).exit, 0);
  EXPECT_THAT(with({"--accept", "--seeds", "20"}).err, HasSubstr("would be lost"));
  EXPECT_EQ(with({"--accept"}).exit, 0);
  const std::string added = path() / "cases/networks/new.toml";
  write_file(added, read_file(network_file()));
  const Gated sound = with({"--seeds", "22"});
  EXPECT_EQ(sound.exit, 3);
  EXPECT_THAT(sound.out, HasSubstr("the baseline holds only 21"));
  EXPECT_EQ(sound.document["waived"][0]["name"], "train/new/cpu");
  write_file(added, replaced(read_file(added), "learning_rate = 0.1", "learning_rate = 1e30"));
  EXPECT_EQ(with({}).changes(), Words{"stability: train/new/cpu"});
}

TEST_F(GateRepository, SeesWorseLearningBehindRewrittenGoldens) {
  set_network();
  const std::string base = commit_with_goldens();
  const Words options{"--cases", path() / "cases", "--only", "error", "--only", "accuracy"};
  EXPECT_EQ(gate(base, options).exit, 0);
  set_network("learning_rate = 0.1", "learning_rate = 0.0001");
  commit_with_goldens();
  EXPECT_THAT(gate(base, options).changes(),
              testing::IsSupersetOf({"accuracy: train/tiny/cpu", "loss: train/tiny/cpu"}));
}

TEST_F(GateRepository, JudgesARewrittenGoldenByTheBases) {
  set_network();
  const std::string base = commit_with_goldens();
  set_network("\"relu\"", "\"tanh\"");
  commit_with_goldens();
  const Gated gated = gate(base, {"--cases", path() / "cases", "--only", "error"});
  EXPECT_THAT(gated.out,
              HasSubstr("rewritten or removed: network/tiny.batch8; the base's still hold"));
}

TEST_F(GateRepository, BisectNamesTheCommitAndTheLayerThatCostAccuracy) {
  // Stands for a checkout of Lockstep, whose program has the checkout's networks.
  write_file(path() / "engine/include/lockstep/lockstep.hpp", "");
  set_network("type = \"relu\"", "name = \"bend\"\ntype = \"leaky_relu\"\nslope = 0.01");
  const std::string good = commit({{"program", fmt::format(R"(#!/bin/sh
if [ $1 = train ]; then shift 2; exec {0} train cases/networks/tiny.toml "$@"; fi
exec {0} "$@" --cases cases)",
                                                           gate::own_executable().string())}});
  pad(3);
  write_file(network_file(), replaced(read_file(network_file()), "slope = 0.01", "slope = 1.0"));
  git({"add", "--all"});
  const std::string culprit = commit();
  pad(2);
  const Gated found =
      run({"bisect", "--good", good, "--bad", "HEAD", "--repo", path(), "--work", beside("work"),
           "--accuracy", "tiny", "--build", "mkdir -p build/bin && cp program build/bin/lockstep"});
  ASSERT_EQ(found.document.at("commit"), culprit) << found.out << found.err;
  EXPECT_EQ(found.document["culprits"][0]["layer"], "bend");
  EXPECT_EQ(found.document["culprits"][0]["kernel"], "cpu/map");
}

TEST(GateBaseline, ReportsEachKindOfDriftFromWhatWasAccepted) {
  const Scratch scratch;
  const std::string file = scratch / "baseline.json";
  for (const char* name : {"ops/softmax.toml", "networks/xor.toml"}) {
    scratch.write(std::string("cases/") + name, read_file(shipped("cases") / name));
  }
  const Words gate{"gate", "--baseline", file, "--cases", scratch / "cases"};
  Words accept = gate;
  accept.insert(accept.end(), {"--accept", "--only", "error", "--only", "accuracy"});
  EXPECT_EQ(lockstep(accept).exit, 1) << "there are no goldens yet";
  EXPECT_FALSE(std::filesystem::exists(file));
  ASSERT_EQ(lockstep({"golden", "update", "--cases", scratch / "cases"}).exit, 0);
  Words idle = accept;
  idle.insert(idle.end(), {"--only", "busy", "--backend", "cpu"});
  EXPECT_THAT(lockstep(idle).out, HasSubstr("OPEN  coverage: --only busy"));
  EXPECT_FALSE(std::filesystem::exists(file));
  ASSERT_EQ(lockstep(accept).exit, 0);
  const Gated same = run(gate);
  EXPECT_EQ(same.exit, 0) << same.out;

  const auto with = [&](const Words& more) {
    Words words = gate;
    words.insert(words.end(), more.begin(), more.end());
    return run(words);
  };
  EXPECT_THAT(with({"--backend", "ref"}).err, HasSubstr("it holds nothing of ref"));
  EXPECT_THAT(with({"--accept", "--only", "error"}).err, HasSubstr("would be lost"));
  EXPECT_THAT(with({"--accept", "softmax"}).err, HasSubstr("would be lost"));
  EXPECT_EQ(with({"--data", scratch / "nowhere"}).exit, 2);

  Json baseline = Json::parse(read_file(file));
  for (Json& check : baseline["checks"]) {
    check[6] = 0.0;
    if (check[4] == "relu1") check[2] = "cpu/faster";
  }
  baseline["checks"].push_back({"softmax/gone", "cpu", "cpu/simd", "softmax", "", "pass", 0});
  baseline["goldens"]["network/xor.batch32"] = "0";
  write_file(file, baseline.dump());
  EXPECT_THAT(
      run(gate).changes(),
      testing::IsSupersetOf({"error: softmax on cpu/simd", "coverage: softmax on cpu/simd",
                             "placement: network/xor.batch32/isolated on cpu", "golden: goldens"}));
  EXPECT_THAT(with({"network/xor.batch32/free"}).changes(), testing::Contains("golden: goldens"));

  write_file(file, "notes");
  EXPECT_THAT(lockstep(accept).err, HasSubstr("it is not a baseline, so it is not overwritten"));
}

}  // namespace
}  // namespace lockstep::gate_test
