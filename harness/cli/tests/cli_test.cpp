#include <nlohmann/json.hpp>

#include "engine/backends/backends.hpp"
#include "engine/core/registry.hpp"
#include "harness/cases/catalog.hpp"
#include "harness/tests/support.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

const Register<BackendDef> absent(BackendDef{
    "absent", []() -> std::unique_ptr<Backend> { throw Unavailable("there is no such device"); }});

class Cli : public testing::Test {
 protected:
  /// Runs a command, expects its exit code, and returns its JSON document.
  nlohmann::json document(std::vector<std::string> arguments, int exit = 0) {
    arguments.insert(arguments.end(), {"--json", scratch / "out.json"});
    outcome = lockstep(arguments);
    EXPECT_EQ(outcome.exit, exit) << outcome.out << outcome.err;
    return nlohmann::json::parse(read_file(scratch / "out.json"));
  }

  /// The doctor may rightly find fault with the settings of whoever runs the tests.
  nlohmann::json doctors_backends() {
    outcome = lockstep({"doctor", "--json", scratch / "out.json"});
    const auto json = nlohmann::json::parse(read_file(scratch / "out.json"));
    EXPECT_EQ(outcome.exit, json["problems"].empty() ? 0 : 1) << outcome.out << outcome.err;
    return json["backends"];
  }

  double best_accuracy(const std::vector<std::string>& arguments) {
    const nlohmann::json json = document(arguments);
    double best = 0;
    for (const auto& epoch : json["epochs"]) best = std::max(best, epoch["accuracy"].get<double>());
    return best;
  }

  Scratch scratch;
  Outcome outcome;
};

TEST_F(Cli, CheckWritesTheKeysThatScriptsRelyOn) {
  const auto json = document({"check", "--backend", "cpu", "scatter_add/small"});
  EXPECT_EQ(json["schema"], 1);
  EXPECT_EQ(json["verdict"], "pass");
  for (const char* key : {"commit", "processor", "threads"}) {
    EXPECT_TRUE(json["environment"].contains(key));
  }
  EXPECT_THAT(json["environment"]["backends"]["cpu"].value("blas", ""), HasSubstr("OpenBLAS"));
  ASSERT_EQ(json["results"].size(), 6);
  auto result = json["results"][1];
  result.erase("used");
  EXPECT_EQ(result, nlohmann::json::parse(R"({"case": "scatter_add/small", "op": "scatter_add",
      "backend": "cpu", "kernel": "cpu/atomic", "status": "pass",
      "rerun": "lockstep check scatter_add/small --backend cpu --kernel cpu/atomic"})"));
}

TEST_F(Cli, ATypeSelectsItsCases) {
  EXPECT_THAT(document({"check", "--list", "--dtype", "fp16", "tanh/small",
                        "xor.batch32.f16/free"})["cases"],
              testing::ElementsAre("network/xor.batch32.f16/free", "gelu_tanh/small.f16",
                                   "tanh/small.f16"));
}

TEST_F(Cli, AFilterThatMatchesNothingIsNoPass) {
  EXPECT_EQ(document({"check", "lennet"}, 3)["verdict"], "inconclusive");
  EXPECT_THAT(outcome.err, HasSubstr("the filter 'lennet' matches no case; did you mean 'lenet'?"));
  document({"check", "relu/small", "zzzzzz"}, 3);
  document({"check", "lenet.batch128"}, 3);
  EXPECT_THAT(outcome.err, HasSubstr("try --suite full"));
  document({"golden", "verify", "zzzzzz"}, 3);
}

TEST_F(Cli, AnAbsentBackendIsNotJudgedIfNamedAndFailsIfRequired) {
  const auto json = document({"check", "relu/small", "--backend", "cpu", "--backend", "absent"}, 3);
  EXPECT_EQ(json["results"][0]["status"], "unavailable");
  EXPECT_THAT(outcome.out, HasSubstr("absent  skipped: there is no such device"));
  document({"check", "relu/small", "--backend", "absent"}, 3);
  document({"check", "relu/small", "--backend", "cpu", "--require", "absent"}, 1);
  EXPECT_THAT(outcome.out, HasSubstr("required, but unavailable: there is no such device"));
  document({"train", "xor", "--backend", "absent"}, 3);
}

TEST_F(Cli, BadUsageExitsWithTwoAndSaysWhy) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> mistakes{
      {{}, "a command is needed"},
      {{"check", "--backend", "--list"}, "--backend has no value"},
      {{"chek"}, "did you mean 'check'?"},
      {{"check", "--backend", "cuad"}, "did you mean 'cuda'?"},
      {{"check", "--suite", "all"}, "quick, full, huge"},
      {{"check", "--op", "conv"}, "did you mean 'conv2d'?"},
      {{"check", "--backend", "cpu", "--kernel", "cpu/im2cool"}, "did you mean 'cpu/im2col'?"},
      {{"check", "--cases", scratch / "nowhere"}, "not a folder"},
      {{"check", "--cases", scratch.path()}, "no .toml file"},
      {{"check", "--frobnicate"}, "--frobnicate"},
      {{"golden"}, "ACTION is required"},
      {{"train", "lenett"}, "did you mean 'lenet'?"},
      {{"train", "missing.toml"}, "missing.toml: cannot read it"},
      {{"train", "xor", "--epochs", "0"}, "--epochs is '0'"},
      {{"train", "xor", "--dtype", "f8"}, "unknown precision 'f8'"},
      {{"train", "xor", "--sample", "9"}, "xor does not learn text"},
      {{"train", "char_lstm", "--data", scratch.path()}, "trains on one text file"},
      {{"train", "mlp", "--data", scratch / "nowhere"}, "not a folder"},
      {{"doctor", "--json", scratch.path()}, "cannot write it"},
  };
  for (const auto& [arguments, cause] : mistakes) {
    const Outcome result = lockstep(arguments);
    EXPECT_EQ(result.exit, 2) << cause;
    EXPECT_THAT(result.err, HasSubstr(cause));
  }
}

TEST_F(Cli, BadFilesExitWithTwoAndReplaceAnEarlierPass) {
  document({"train", "xor", "--epochs", "1"});
  const std::string network = scratch.write("net.toml", "input = [2]\nclasses = two\n");
  EXPECT_EQ(document({"train", network}, 2)["verdict"], "error");
  EXPECT_THAT(outcome.err, HasSubstr(network + ":2:"));

  const std::string images =
      scratch.write("data/train-images-idx3-ubyte", idx_file({9, 28, 28}, "ab"));
  scratch.write("data/train-labels-idx1-ubyte", "");
  document({"train", "mlp", "--data", scratch / "data"}, 2);
  EXPECT_THAT(outcome.err,
              HasSubstr(images + ": offset 18: the file ends after 2 of the 7056 bytes"));
}

TEST_F(Cli, DoctorGivesEachBackendADeviceOrAReason) {
  const auto backends = doctors_backends();
  ASSERT_EQ(backends.size(), 4);
  for (const auto& backend : backends) {
    EXPECT_NE(backend.value(backend["available"] ? "device" : "reason", ""), "") << backend;
  }
}

TEST_F(Cli, TheShippedCasesMustCoverEverything) {
  EXPECT_TRUE(load_catalog(shipped("cases"), shipped("golden")).complete);
}

TEST_F(Cli, ADivergingRunFails) {
  const std::string network = read_file(shipped("cases") / "networks/xor.toml");
  document({"train", scratch.write("wild.toml", replaced(network, "0.1", "1e30"))}, 1);
  EXPECT_THAT(outcome.out, HasSubstr("no longer finite"));
}

TEST_F(Cli, XorLearnsOnEveryAvailableBackend) {
  const auto backends = doctors_backends();
  for (const auto& backend : backends) {
    if (!backend["available"]) continue;
    EXPECT_EQ(best_accuracy({"train", "xor", "--backend", backend["name"]}), 1) << backend;
  }
}

TEST_F(Cli, APrecisionThatTheBackendLacksIsNoVerdict) {
  document({"train", "xor", "--dtype", "tf32"}, 3);
  EXPECT_THAT(outcome.out + outcome.err, HasSubstr("cpu has no TF32 kernels"));
}

TEST_F(Cli, StepsThatOverflowAreCounted) {
  const std::string network = replaced(read_file(shipped("cases") / "networks/xor.toml"),
                                       "momentum", "loss_scale = 1e7\nmomentum");
  const auto backends = doctors_backends();
  for (const auto& backend : backends) {
    if (!backend["available"]) continue;
    const auto epochs = document({"train", scratch.write("wild.toml", network), "--dtype", "f16",
                                  "--backend", backend["name"]})["epochs"];
    EXPECT_GT(epochs[0]["skipped_steps"], 3) << backend;
    EXPECT_EQ(epochs.back()["skipped_steps"], 0) << backend;
    EXPECT_EQ(epochs.back()["accuracy"], 1) << backend;
    EXPECT_THAT(outcome.out, HasSubstr("steps overflowed"));
  }
}

TEST_F(Cli, MixedLearns) {
  for (const char* dtype : {"f32", "f16", "bf16"}) {
    // The numbers and the category alone give about 0.8.
    EXPECT_GE(best_accuracy({"train", "mixed", "--dtype", dtype, "--epochs", "3"}), 0.93) << dtype;
  }
}

TEST_F(Cli, RcnnLearnsClassesAndBoxes) {
  const auto last = document({"train", "rcnn"})["epochs"].back();
  EXPECT_GE(last["accuracy"], 0.98);
  // Leaving the boxes as they are costs 0.3.
  EXPECT_LT(last["loss"], 0.12);
}

TEST_F(Cli, ResnetLearns) {
  const std::string network =
      "data = \"figures\"\n" + read_file(shipped("cases") / "networks/resnet.toml");
  EXPECT_GE(best_accuracy({"train", scratch.write("resnet.toml", network), "--epochs", "6"}), 0.95);
}

TEST_F(Cli, TransformerLearns) {
  // Some characters are random choices, which no model can know.
  EXPECT_GE(best_accuracy({"train", "transformer", "--epochs", "2"}), 0.8);
}

TEST_F(Cli, CharLstmLearnsATextFileAndWritesLikeIt) {
  std::string text;
  while (text.size() < 12000) text += "Der Bär läuft über die Straße.\n";
  const std::string saved = scratch / "saved.h5";
  const auto trained = document({"train", "char_lstm", "--data", scratch.write("bear.txt", text),
                                 "--epochs", "8", "--sample", "100", "--save", saved});
  EXPECT_EQ(trained["parameters"], 559877);
  EXPECT_GE(trained["epochs"].back()["accuracy"], 0.97);
  EXPECT_THAT(trained["sample"], HasSubstr("läuft über"));
  const auto evaluated = document({"eval", saved, "--sample", "100"});
  EXPECT_EQ(evaluated["sample"], trained["sample"]);
  EXPECT_EQ(evaluated["accuracy"], trained["epochs"].back()["accuracy"]);
  EXPECT_EQ(document({"eval", saved, "--data", scratch.write("other.txt", std::string(9000, '7'))},
                     1)["cause"],
            "inputs-differ");
}

TEST_F(Cli, LenetAndMlpLearnMnist) {
  const std::string mnist = LOCKSTEP_SHARED_DATA "/mnist-10k";
  if (!fs::exists(mnist)) GTEST_SKIP() << mnist << " is missing";
  EXPECT_GE(best_accuracy({"train", "mlp", "--data", mnist}), 0.93);
  EXPECT_GE(best_accuracy({"train", "lenet", "--data", mnist, "--epochs", "5"}), 0.97);
}

TEST_F(Cli, LenetLearnsFashionMnist) {
  if (!fs::exists("/usr/share/datasets/fashion-mnist")) GTEST_SKIP() << "the data set is missing";
  EXPECT_GE(best_accuracy({"train", "lenet", "--epochs", "2"}), 0.88);
  EXPECT_THAT(outcome.out, HasSubstr("lenet: 849780 parameters"));
}

}  // namespace
}  // namespace lockstep
