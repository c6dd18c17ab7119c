// A user's own cases and goldens, outside the checkout.

#include "engine/core/op.hpp"
#include "engine/io/hdf5.hpp"
#include "harness/cases/catalog.hpp"
#include "harness/tests/support.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr const char* softmax_cases = R"(op = "softmax"

[[case]]
name = "mine"
inputs = { x = [2, 5] }

[[case]]
name = "other"
inputs = { x = [3] }
)";

/// While this lives, softmax's reference passes each result through `change`.
class ChangedReference {
 public:
  explicit ChangedReference(void (*change)(Approx&)) {
    edit = change;
    original = op_.reference;
    op_.reference = [](const Call& call, const Inputs& in, Outputs& out) {
      original(call, in, out);
      std::ranges::for_each(out[0].values, edit);
    };
  }
  ChangedReference(const ChangedReference&) = delete;
  ChangedReference& operator=(const ChangedReference&) = delete;
  ~ChangedReference() { op_.reference = original; }

 private:
  static inline void (*edit)(Approx&);
  static inline decltype(OpDef::reference) original;
  OpDef& op_ = *std::ranges::find(registered<OpDef>(), "softmax", &OpDef::name);
};

class Goldens : public testing::Test {
 protected:
  void SetUp() override {
    scratch.write("cases/net.toml", small_network);
    scratch.write("cases/ops/softmax.toml", softmax_cases);
    const Outcome recorded = run({"golden", "update"});
    ASSERT_EQ(recorded.exit, 0) << recorded.err;
    ASSERT_THAT(recorded.out, HasSubstr("added     network/net.batch4"));
  }

  Outcome run(std::vector<std::string> arguments) const {
    arguments.insert(arguments.end(),
                     {"--cases", scratch / "cases", "--golden", scratch / "golden"});
    return lockstep(arguments);
  }
  Outcome check() const { return run({"check", "--backend", "cpu"}); }

  void expect_unusable(const std::string& file, const std::string& cause) const {
    for (const Outcome& outcome : {check(), run({"golden", "verify"})}) {
      EXPECT_EQ(outcome.exit, 2);
      EXPECT_THAT(outcome.out,
                  AllOf(testing::StartsWith("ERROR"), HasSubstr(file), HasSubstr(cause)));
    }
  }

  void expect_update_mends(const std::string& report) const {
    EXPECT_THAT(run({"golden", "update"}).out, HasSubstr(report));
    EXPECT_EQ(check().exit, 0);
  }

  Scratch scratch;
  std::string op_golden = scratch / "golden/ops/softmax.h5";
  std::string net_golden = scratch / "golden/net.h5";
};

TEST_F(Goldens, ANetworkIsRecordedAndThenCheckedAgainstThem) {
  EXPECT_EQ(run({"golden", "verify"}).exit, 0);
  const Outcome outcome = run({"check"});
  EXPECT_EQ(outcome.exit, 0) << outcome.out;
  // Without --golden they are looked for beside the cases.
  EXPECT_EQ(lockstep({"check", "--backend", "cpu", "--cases", scratch / "cases/"}).exit, 0);

  plant("scatter_add", [](const Call&, const Arguments&, const Plan&) {});
  EXPECT_THAT(run({"check", "free", "--backend", "planted"}).out,
              AllOf(HasSubstr("first divergence: center_loss1.centers in step1"),
                    HasSubstr("--cases " + scratch / "cases")));
}

TEST_F(Goldens, AnUpdateLeavesUnchangedFilesAlone) {
  const auto long_ago = fs::last_write_time(net_golden) - std::chrono::hours(9);
  fs::last_write_time(net_golden, long_ago);
  scratch.write("cases/net.toml", std::string("# A comment changes nothing.\n") + small_network);
  scratch.write("cases/ops/softmax.toml", replaced(softmax_cases, "[3]", "[4]"));
  const Outcome outcome = run({"golden", "update"});
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("redefined softmax/other"), Not(HasSubstr("mine")),
                                 HasSubstr("1 files written")));
  EXPECT_EQ(fs::last_write_time(net_golden), long_ago);
}

TEST_F(Goldens, AChangedReferenceFailsWhicheverBackendIsChecked) {
  // Far too small for any f32 kernel to notice.
  const ChangedReference changed([](Approx& y) { y.value *= 1 + 1e-10; });
  const Outcome outcome = check();
  EXPECT_EQ(outcome.exit, 1);
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("FAIL  softmax/mine on ref/float64"),
                                 HasSubstr("the reference no longer agrees with " + op_golden)));
  EXPECT_THAT(run({"check", "network", "--backend", "ref"}).out,
              HasSubstr("first divergence: softmax1 in step1"));
  EXPECT_EQ(run({"golden", "verify"}).exit, 1);
  expect_update_mends("moved     softmax/mine\n      y: 10 of 10 elements");
}

TEST_F(Goldens, AWidenedToleranceFails) {
  const ChangedReference changed([](Approx& y) { y.variance *= 4; });
  EXPECT_THAT(check().out, HasSubstr("its tolerance is now 2 times what it was"));
}

TEST_F(Goldens, Missing) {
  fs::remove(net_golden);
  expect_unusable(net_golden, "missing");
  expect_update_mends("added");
}

TEST_F(Goldens, OneWhoseCaseFileIsGoneIsNamed) {
  EXPECT_EQ(check().err, "");
  fs::remove(scratch / "cases/net.toml");
  EXPECT_THAT(check(), exits(3, net_golden + ": its case file is gone"));
  scratch.write("cases/coverage.toml", "complete = true");
  EXPECT_EQ(check().exit, 2);
}

// Most examples leave its one unit dead, so their gradients are equal and round alike.
TEST_F(Goldens, TheEnvelopeCoversSumsOfEqualAddends) {
  std::string network = read_file(shipped("cases") / "networks/xor.toml");
  network = replaced(network.substr(0, network.find("[[check]]")), "features = 8", "features = 1");
  for (int seed = 0; seed < 8; ++seed) {
    network += fmt::format("[[check]]\nbatch = 4096\nseed = {}\n", seed);
  }
  scratch.write("cases/net.toml", network);
  expect_update_mends("added");
}

TEST_F(Goldens, StaleAfterAnyChangeToTheCase) {
  for (const auto& [from, to] : {std::pair{"ratio = 0.25", "ratio = 0.5"}, {"0.01", "0.02"}}) {
    scratch.write("cases/net.toml", replaced(small_network, from, to));
    expect_unusable(net_golden, "stale: 'network/net.batch4' has changed");
  }
  scratch.write("cases/net.toml", small_network);
  scratch.write("cases/ops/softmax.toml", std::string(softmax_cases) + "spread = 2\n");
  expect_unusable(op_golden, "stale: 'softmax/other' has changed");
  scratch.write("cases/ops/softmax.toml", replaced(softmax_cases, "other", "renamed"));
  expect_unusable(op_golden, "'softmax/other' is no longer a case");
  expect_update_mends("removed   softmax/other");
}

TEST_F(Goldens, Damaged) {
  const std::string whole = read_file(op_golden);
  for (const std::string& contents :
       {whole.substr(0, whole.size() / 2), std::string(), replaced(whole, "axis=-1", "axis=+1")}) {
    write_file(op_golden, contents);
    expect_unusable(op_golden, "damaged");
  }
  expect_update_mends("unusable");
  EXPECT_EQ(read_file(op_golden), whole);
}

TEST_F(Goldens, EditedWithAnotherTool) {
  Group root = read_hdf5(op_golden);
  root.groups["softmax"].groups["mine"].groups["out"].tensors["y"][0] = 0.5;
  write_hdf5(op_golden, root);
  expect_unusable(op_golden, "'softmax/mine' does not match its checksum");
}

TEST_F(Goldens, ALaterFormatIsNeitherReadNorOverwritten) {
  Group root = read_hdf5(op_golden);
  root.attributes["version"] = "99";
  std::filesystem::remove(op_golden);
  write_hdf5(op_golden, root);
  const std::string before = read_file(op_golden);
  expect_unusable(op_golden, "format version '99'");
  EXPECT_EQ(run({"golden", "update"}).exit, 2);
  EXPECT_EQ(read_file(op_golden), before);
}

TEST_F(Goldens, ANetworkThatOverflowsIsNotRecorded) {
  scratch.write("cases/net.toml", replaced(small_network, "0.01", "1e30"));
  const Outcome outcome = run({"golden", "update"});
  EXPECT_EQ(outcome.exit, 2);
  EXPECT_THAT(outcome.err, HasSubstr("not finite in step2"));
}

TEST_F(Goldens, MistakesInCasesNameTheFileTheLineAndTheCause) {
  const std::vector<std::array<std::string, 4>> mistakes{
      {"\"softmax\"", "\"sofmax\"", ":1:", "did you mean 'softmax'?"},
      {"x = [3]", "z = [3]", ":9:", "unknown key 'z'"},
      {"x = [3]", "x = [-3]", ":9:", "must be at least 1"},
      {"x = [3]", "x = { shape = [3], data = \"gauss\" }", ":9:", "unknown data 'gauss'"},
      {"x = [3] }", "x = [3] }\nrtol = 0.1", ":10:", "unknown key 'rtol'"},
      {"x = [3] }", "x = [3] }\nattributes = { axis = 1 }", ":7:", "has no axis 1"},
      {"x = [3] }", "x = [3] }\nsweep = [1, 2]", ":10:", "no \"n\" to replace"},
      {"\"other\"", "\"mine\"", ":7:", "'softmax/mine' is already defined"},
  };
  for (const auto& [from, to, place, cause] : mistakes) {
    const std::string file =
        scratch.write("cases/ops/softmax.toml", replaced(softmax_cases, from, to));
    const Outcome outcome = check();
    EXPECT_EQ(outcome.exit, 2);
    EXPECT_THAT(outcome.err, AllOf(HasSubstr(file + place), HasSubstr(cause)));
  }
}

}  // namespace
}  // namespace lockstep
