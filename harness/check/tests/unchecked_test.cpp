// What was asked about and not checked keeps a run from passing.

#include "engine/core/machine.hpp"
#include "engine/plugin/plugin.hpp"
#include "harness/cases/op_golden.hpp"
#include "harness/run/repeated_call.hpp"
#include "harness/run/saved_call.hpp"
#include "harness/tests/support.hpp"
#include "lockstep/plugin.h"

namespace lockstep {
namespace {

class Unchecked : public testing::Test {
 protected:
  /// A folder of cases with one of `op`, which has these further keys.
  void write_case(const std::string& op, const std::string& keys) const {
    scratch.write(
        "cases/" + op + ".toml",
        fmt::format("op = '{}'\n[[case]]\nname = 'a'\ninputs = {{ x = [9] }}\n{}", op, keys));
  }
  Outcome own(const std::string& line) const {
    return lockstep_line(line + " --cases " + scratch / "cases");
  }

  Scratch scratch;
};

TEST_F(Unchecked, ABackendAFilterAnOpOrATypeThatGotNoCheck) {
  plant([](std::vector<Kernel>&) {});
  for (const auto& [line, item] : std::map<std::string, std::string>{
           {"check relu/small --op relu --backend ref --backend unplugged", "backend unplugged"},
           {"fuzz relu --calls 2 --backend cpu --backend unplugged", "backend unplugged"},
           {"fuzz relu --calls 1 --backend cpu --dtype f16 --dtype bf16", "dtype"},
           {"check relu/small --op relu --op tanh --backend cpu", "op tanh"},
           {"check relu/small --op relu --dtype f32 --dtype tf32 --backend cpu", "dtype tf32"},
           {"check xor.batch32/free tf32/free --op network --suite full --backend cpu --backend "
            "ref",
            "filter tf32/free"}}) {
    EXPECT_THAT(lockstep_line(line), exits(3, "OPEN  " + item)) << line;
  }
  EXPECT_THAT(lockstep_line("check relu/small --op relu"), exits(0, "waived: backend"));
}

TEST_F(Unchecked, APluginsKernelThatDeclinesEveryCaseOfItsOp) {
  const auto run = [](const LockstepRun* r) -> const char* {
    const auto* x = static_cast<const float*>(r->inputs[0]);
    std::transform(x, x + r->call->inputs[0].count, static_cast<float*>(r->outputs[0]),
                   [](float value) { return std::abs(value); });
    return nullptr;
  };
  static const std::array<LockstepKernel, 2> kernels{
      {{.op = "abs", .op_version = 1, .name = "plain", .run = run},
       {.op = "abs",
        .op_version = 1,
        .name = "picky",
        .prepare = [](auto...) { return "not this one"; },
        .run = run}}};
  static const LockstepBackend table{.version = LOCKSTEP_PLUGIN_VERSION,
                                     .name = "two",
                                     .kernels = kernels.data(),
                                     .kernel_count = 2};
  add_plugin(table);
  write_case("abs", "golden = false");
  EXPECT_THAT(own("check --backend two"), exits(3, "kernel two/picky (abs): it declined every"));
  EXPECT_THAT(own("fuzz abs --calls 3 --backend two"), exits(3, "kernel two/picky"));
  EXPECT_THAT(own("check --backend two --dtype f32 --suite full"), exits(3, "kernel two/picky"));
  EXPECT_THAT(own("fuzz --calls 100 --backend two"), exits(3, "kernel two/picky"));
  EXPECT_EQ(own("check --backend two --kernel two/plain").exit, 0);
  EXPECT_THAT(lockstep_line("check abs/small --op abs --backend two"), exits(0, "waived: kernel"));
}

TEST_F(Unchecked, ACaseWhoseOutputsAreAllNaN) {
  scratch.write("cases/a.toml",
                "op = 'exp'\n[[case]]\nname = 'a'\ninputs.x = { shape = [9], values = [nan] }");
  ASSERT_EQ(own("golden update").exit, 0);
  EXPECT_THAT(own("check --backend cpu"), exits(3, "backend cpu"));
}

TEST_F(Unchecked, AGoldenWhoseCaseFileIsGone) {
  write_case("abs", "");
  write_case("exp", "");
  ASSERT_EQ(own("golden update").exit, 0);
  std::filesystem::rename(scratch / "cases/exp.toml", scratch / "cases/exp.toml.txt");
  for (const std::string command : {"check --backend cpu", "golden verify"}) {
    EXPECT_THAT(own(command), exits(3, "exp.h5: its case file is gone"));
    EXPECT_EQ(own(command + " abs/a").exit, 0);
  }
}

TEST_F(Unchecked, TheKernelThatACallWasSavedFor) {
  const Call call = parse_call("abs(f32[1])");
  const std::string replay =
      "replay " +
      save_call(scratch.path(), {call, {{call.inputs[0], {1}}}, false, "a", "gone/k"}).string();
  EXPECT_THAT(lockstep_line(replay), exits(3, "kernel gone/k"));
  EXPECT_EQ(lockstep_line(replay + " --backend cpu").exit, 0);
}

TEST_F(Unchecked, StressChecksComeInEveryTypeUnlessACaseDeclinesThem) {
  const Fault loses_work = [](const Call&, const Arguments& a, const Plan& correct) {
    if (thread_count() != 8) correct.run(a);
  };
  for (const DType type : {DType::f32, DType::bf16}) {
    plant("abs", loses_work, type);
    for (const auto& [keys, exit] :
         std::map<std::string, int>{{"", 1},
                                    {"stress = false", 0},
                                    {"threads = [3]", 0},
                                    {"stress = false\nthreads = [8]", 1}}) {
      write_case("abs", "golden = false\n" + keys);
      EXPECT_EQ(own("check --backend planted --suite full --threads 2").exit, exit) << keys;
    }
  }
}

TEST_F(Unchecked, AKnownDeviationHidesNoStressCheckAndNoShardEscapesItsEnd) {
  write_case("abs", "golden = false\n[[case]]\nname = 'b'\ninputs.x = [2]\ngolden = false");
  scratch.write(
      "cases/known.toml",
      "[[deviation]]\nop = 'abs'\nkernel = 'planted/map'\ncase = 'abs/a'\nany_case = true\n"
      "absolute = 1\nreason = 'r'\nseen_with = 'v'");
  plant("abs", [](const Call&, const Arguments& a, const Plan& correct) {
    correct.run(a);
    a.out(0)[0] += thread_count() == 8 ? 9.0F : 0.5F;
  });
  EXPECT_THAT(own("check --backend planted --threads 2"), exits(1, "not known: y on 8 threads"));
  plant("abs", [](const Call& call, const Arguments& a, const Plan& correct) {
    correct.run(a);
    if (call.inputs[0].count() == 2) a.out(0)[0] += 0.5F;
  });
  EXPECT_EQ(own("check --backend planted --shard 1/2").exit, 1);
}

TEST_F(Unchecked, ACallWhoseCopiesShareAStatisticIsNotRepeated) {
  scratch.write("cases/a.toml",
                "op = 'layer_norm'\n[[case]]\nname = 'a'\ngolden = false\n"
                "inputs = { x = [7], scale = [7], bias = [7] }");
  EXPECT_EQ(own("check --backend cpu").exit, 0);
}

TEST_F(Unchecked, NoShippedCaseBeyond32BitsLosesItsCopies) {
  int repeated = 0;
  for (const CaseFile& file : load_catalog(shipped("cases"), shipped("golden")).files) {
    for (const OpCase& test : file.ops) {
      if (test.stress->repeat_beyond <= INT32_MAX) continue;
      const int64_t copies = live_trial(test).copies;
      EXPECT_EQ(copies, copies_to_exceed(test.call, test.stress->repeat_beyond)) << test.id;
      repeated += int(copies > 1);
    }
  }
  EXPECT_GT(repeated, 14);
}

}  // namespace
}  // namespace lockstep
