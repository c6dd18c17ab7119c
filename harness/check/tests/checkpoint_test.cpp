#include "engine/train/checkpoint.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "engine/io/hdf5.hpp"
#include "harness/tests/support.hpp"

namespace lockstep {
namespace {

class Checkpoints : public testing::Test {
 protected:
  void SetUp() override {
    write_examples(scratch, "data/train", 120);
    write_examples(scratch, "data/t10k", 400);
    ASSERT_EQ(train({"--epochs", "2", "--save", saved}).exit, 0);
  }

  Outcome run(std::vector<std::string> arguments, const std::vector<std::string>& more) const {
    arguments.insert(arguments.end(), {"--data", scratch / "data", "--json", scratch / "out.json"});
    arguments.insert(arguments.end(), more.begin(), more.end());
    return lockstep(arguments);
  }
  Outcome train(const std::vector<std::string>& more) const {
    return run({"train", network}, more);
  }
  Outcome eval(const std::vector<std::string>& more = {}) const {
    return run({"eval", saved}, more);
  }
  nlohmann::json json() const { return nlohmann::json::parse(read_file(scratch / "out.json")); }

  static void expect_error(const Outcome& outcome, const std::string& cause) {
    EXPECT_EQ(outcome.exit, 2);
    EXPECT_THAT(outcome.err, HasSubstr(cause));
  }

  static void plant_wrong_batch_norm() {
    plant("batch_norm", [](const Call&, const Arguments& a, const Plan& correct) {
      correct.run(a);
      a.out(0)[5] += 0.001F;
    });
  }

  Scratch scratch;
  std::string network = scratch.write("net.toml", small_network);
  std::string saved = scratch / "saved.h5";
};

TEST_F(Checkpoints, EvalNeedsOnlyTheFileAndTheTestExamples) {
  const double trained = json()["epochs"][1]["accuracy"];
  std::filesystem::remove(network);
  std::filesystem::remove(scratch / "data/train-images-idx3-ubyte");
  for (const char* backend : {"cpu", "ref"}) {
    const Outcome outcome = eval({"--backend", backend});
    EXPECT_EQ(outcome.exit, 0) << outcome.out;
    EXPECT_EQ(outcome.err, "");
    EXPECT_EQ(json()["accuracy"], trained);
  }
}

TEST_F(Checkpoints, AResumedRunEqualsAnUnbrokenOne) {
  ASSERT_EQ(train({"--epochs", "3", "--seed", "7", "--save", scratch / "unbroken.h5"}).exit, 0);
  ASSERT_EQ(train({"--epochs", "1", "--seed", "7", "--save", saved}).exit, 0);
  const Outcome outcome = train({"--epochs", "3", "--resume", saved, "--save", saved});
  EXPECT_EQ(outcome.err, "");
  EXPECT_EQ(json()["epochs"][0]["epoch"], 2);
  EXPECT_TRUE(read_file(saved) == read_file(scratch / "unbroken.h5"));
}

TEST_F(Checkpoints, ResumingRefusesWhatDoesNotFit) {
  expect_error(train({"--resume", saved, "--epochs", "2"}), "it has had 2 epochs");
  expect_error(train({"--resume", saved, "--seed", "1"}), "it was trained with --seed 0");
  scratch.write("net.toml", replaced(small_network, "features = 9", "features = 8"));
  expect_error(train({"--resume", saved}),
               "'hidden.weight' is f32[9,36], but the network needs f32[8,36]");
  scratch.write("net.toml", replaced(small_network, "adam", "sgd"));
  expect_error(train({"--resume", saved}), "'conv.bias.m', which net has no place for");
}

TEST_F(Checkpoints, APlaceThatCannotBeWrittenIsRefusedBeforeTraining) {
  for (const std::string& file : {scratch / "data", scratch / "net.toml/saved.h5"}) {
    const Outcome outcome = train({"--save", file});
    expect_error(outcome, file + ": cannot write it");
    EXPECT_EQ(outcome.out, "");
  }
}

TEST_F(Checkpoints, ResumingTakesTheLearningRateFromTheNetworkFile) {
  const Tensor before = load_checkpoint(saved).tensors.at("conv.weight");
  scratch.write("net.toml", replaced(small_network, "0.01", "1e-30"));
  EXPECT_THAT(train({"--resume", saved, "--epochs", "3", "--save", saved}).err,
              HasSubstr("has changed"));
  EXPECT_TRUE(identical(load_checkpoint(saved).tensors.at("conv.weight"), before));
}

TEST_F(Checkpoints, ADivergedEpochDoesNotReplaceTheLastGoodOne) {
  const std::string before = read_file(saved);
  scratch.write("net.toml", replaced(small_network, "0.01", "1e30"));
  EXPECT_EQ(train({"--resume", saved, "--save", saved}).exit, 1);
  EXPECT_TRUE(read_file(saved) == before);
}

TEST_F(Checkpoints, TheProbeNamesTheFirstLayerAndTheSideAtFault) {
  plant_wrong_batch_norm();
  Outcome outcome = eval({"--backend", "planted"});
  EXPECT_EQ(outcome.exit, 1);
  EXPECT_EQ(json()["first"], "norm");
  EXPECT_THAT(outcome.out,
              AllOf(HasSubstr("FAIL  first divergence: norm in the probe (last good: conv)"),
                    HasSubstr("worst: [0,0,0,5]"), HasSubstr("disagrees with planted")));

  ASSERT_EQ(train({"--backend", "planted", "--epochs", "1", "--save", saved}).exit, 0);
  outcome = eval();
  EXPECT_EQ(outcome.exit, 1);
  EXPECT_THAT(outcome.out, HasSubstr("suspect planted (a test), which saved it"));
}

TEST_F(Checkpoints, LostRunningStatisticsShowInTheProbe) {
  Checkpoint checkpoint = load_checkpoint(saved);
  std::ranges::fill(checkpoint.tensors["norm.running_variance"].values, 1);
  save_checkpoint(saved, checkpoint);
  EXPECT_EQ(eval().exit, 1);
  EXPECT_EQ(json()["first"], "norm");
}

TEST_F(Checkpoints, AModelOfNaNIsNoPassEvenIfItWasSavedSo) {
  Checkpoint checkpoint = load_checkpoint(saved);
  for (Tensor* tensor : {&checkpoint.tensors["logits.bias"], &checkpoint.probe["logits"],
                         &checkpoint.probe["softmax1"]}) {
    std::ranges::fill(tensor->values, std::nan(""));
  }
  save_checkpoint(saved, checkpoint);
  EXPECT_THAT(eval().out, HasSubstr("logits: it is not finite"));
}

TEST_F(Checkpoints, AModelThatIsRuinedByItsLastStepIsNotSaved) {
  const std::string before = read_file(saved);
  scratch.write("net.toml",
                replaced(replaced(small_network, "0.01", "1e30"), "batch = 4", "batch = 120"));
  EXPECT_EQ(train({"--resume", saved, "--save", saved, "--epochs", "3"}).exit, 1);
  EXPECT_TRUE(json()["epochs"][0]["loss"].is_number());
  EXPECT_TRUE(read_file(saved) == before);
}

TEST_F(Checkpoints, NoOutputReplacesAnotherKindOfFile) {
  const std::string before = read_file(saved);
  expect_error(eval({"--dump", saved}), "--dump would overwrite a checkpoint");
  expect_error(lockstep({"eval", saved, "--json", scratch / "./saved.h5"}),
               "--json would overwrite it");
  expect_error(lockstep({"train", "xor", "--save", scratch / "new", "--json", scratch / "new"}),
               "--json would overwrite it");
  expect_error(train({"--save", network}), "it is not a checkpoint");
  EXPECT_TRUE(read_file(saved) == before);
  EXPECT_EQ(read_file(network), small_network);
  EXPECT_THAT(train({"--save", saved, "--epochs", "1"}).err, HasSubstr("will be replaced"));
}

TEST_F(Checkpoints, RemembersItsDataAndNoticesOtherData) {
  EXPECT_THAT(lockstep({"eval", saved}).out, HasSubstr("400 examples from " + scratch / "data"));
  EXPECT_EQ(lockstep({"train", network, "--resume", saved, "--epochs", "3"}).err, "");
  write_examples(scratch, "data/train", 121);
  EXPECT_THAT(train({"--resume", saved, "--epochs", "3"}).err, HasSubstr("is not the data that"));
  write_examples(scratch, "data/train", 120, 0.1);
  expect_error(train({"--resume", saved}), "it was trained on data with mean");

  std::filesystem::remove_all(scratch / "data");
  expect_error(lockstep({"eval", saved}), "which is not here; give --data");
  plant_wrong_batch_norm();
  EXPECT_EQ(lockstep({"eval", saved, "--backend", "planted"}).exit, 1);
}

TEST_F(Checkpoints, InputsUnlikeTheTrainingDataAreTheLikelyCause) {
  write_examples(scratch, "data/t10k", 400, 0.25);
  EXPECT_THAT(eval().out, HasSubstr("the model is right, but the inputs are unlike"));
  EXPECT_EQ(json()["verdict"], "fail");
  EXPECT_EQ(json()["cause"], "inputs-differ");
}

TEST_F(Checkpoints, NarrowingWarnsAndOverflowIsAnError) {
  ASSERT_EQ(train({"--backend", "ref", "--epochs", "1", "--save", saved}).exit, 0);
  const Outcome outcome = eval();
  EXPECT_EQ(outcome.exit, 0) << outcome.out;
  EXPECT_THAT(outcome.err, HasSubstr("warning: " + saved + ": 11 tensors are rounded to f32"));

  Checkpoint checkpoint = load_checkpoint(saved);
  checkpoint.tensors["logits.bias"][2] = 1e39;
  save_checkpoint(saved, checkpoint);
  expect_error(eval(), "'logits.bias' holds 1e+39 at [2], which overflows f32");
}

TEST_F(Checkpoints, SixteenBitsLoadIntoF32WithoutAWarningAndResumeBitForBit) {
  for (const char* dtype : {"f16", "bf16"}) {
    const std::string unbroken = scratch / dtype;
    ASSERT_EQ(train({"--epochs", "2", "--dtype", dtype, "--save", unbroken}).exit, 0);
    ASSERT_EQ(train({"--epochs", "1", "--dtype", dtype, "--save", saved}).exit, 0);
    ASSERT_EQ(train({"--epochs", "2", "--resume", saved, "--save", saved}).exit, 0);
    EXPECT_TRUE(read_file(saved) == read_file(unbroken));
    EXPECT_EQ(load_checkpoint(saved).probe.at("logits").dtype, parse_dtype(dtype));
    for (const char* loaded : {dtype, "f32"}) {
      const Outcome outcome = eval({"--dtype", loaded});
      EXPECT_EQ(outcome.exit, 0) << outcome.out;
      EXPECT_EQ(outcome.err, "");
      EXPECT_GT(json()["accuracy"], 0.95);
    }
    EXPECT_EQ(train({"--epochs", "3", "--resume", saved, "--dtype", "f32"}).err, "");
  }
}

TEST_F(Checkpoints, MastersThatAreNarrowedWarnOrOverflow) {
  for (const std::string dtype : {"f16", "bf16"}) {
    const Outcome outcome = eval({"--dtype", dtype});
    EXPECT_EQ(outcome.exit, 0) << outcome.out;
    EXPECT_THAT(outcome.err, HasSubstr("6 tensors are rounded to " + dtype));
    EXPECT_EQ(train({"--epochs", "3", "--resume", saved, "--dtype", dtype}).exit, 0);
  }
  Checkpoint checkpoint = load_checkpoint(saved);
  checkpoint.tensors["logits.bias"][2] = 7e4;
  save_checkpoint(saved, checkpoint);
  expect_error(eval({"--dtype", "f16"}), "'logits.bias' holds 70000 at [2], which overflows f16");
}

TEST_F(Checkpoints, TheProbeOfSixteenBitsStillNamesAWrongLayer) {
  ASSERT_EQ(train({"--epochs", "1", "--dtype", "f16", "--save", saved}).exit, 0);
  plant("batch_norm", [](const Call&, const Arguments& a, const Plan& correct) {
    correct.run(a);
    a.out(0)[5] += 0.03F;
  });
  EXPECT_EQ(eval({"--backend", "planted", "--dtype", "f32"}).exit, 1);
  EXPECT_EQ(json()["first"], "norm");
}

TEST_F(Checkpoints, ScoresThatAreNotFiniteBeyondTheProbeAreNoPass) {
  // The probe is the first run of each of the two linear layers.
  plant("linear",
        [runs = std::make_shared<int>()](const Call&, const Arguments& a, const Plan& correct) {
          correct.run(a);
          if (++*runs == 21) a.out(0)[0] = INFINITY;
        });
  EXPECT_EQ(eval({"--backend", "planted"}).exit, 1);
  EXPECT_EQ(json()["first"], "hidden");
  EXPECT_EQ(json()["cause"], "non-finite");
}

TEST(TextCheckpoints, ATextWhoseEndIsUnlikeItsStartIsStillTheTrainingData) {
  const Scratch scratch;
  std::string text = std::string(4000, 'a') + std::string(500, 'b');
  for (int i = 0; i < 200; ++i) text += std::to_string(i);
  const std::string saved = scratch / "saved.h5";
  ASSERT_EQ(lockstep({"train", "transformer", "--data", scratch.write("text", text), "--epochs",
                      "1", "--save", saved})
                .exit,
            0);
  EXPECT_EQ(lockstep({"eval", saved}).exit, 0);
}

TEST_F(Checkpoints, ATruncatedAlteredOrForeignFileIsRefused) {
  const std::string whole = read_file(saved);
  Group root = read_hdf5(saved);
  write_file(saved, whole.substr(0, whole.size() - 1));
  expect_error(eval(), saved + ": damaged or not HDF5: truncated file");
  root.groups["tensors"].tensors.erase("conv.bias.m");
  std::filesystem::remove(saved);
  write_hdf5(saved, root);
  expect_error(eval(), saved + ": damaged: it has been altered");
  root.attributes["version"] = "99";
  std::filesystem::remove(saved);
  write_hdf5(saved, root);
  expect_error(eval(), "format version '99'");
  std::filesystem::remove(saved);
  write_hdf5(saved, {});
  expect_error(eval(), "not a Lockstep checkpoint");
}

TEST_F(Checkpoints, TheDumpHoldsEveryLayersOutput) {
  ASSERT_EQ(eval({"--dump", scratch / "dump.h5"}).exit, 0);
  const Group dump = read_hdf5(scratch / "dump.h5");
  EXPECT_THAT(dump.tensor_names(),
              testing::UnorderedElementsAre("input", "conv", "norm", "relu1", "add1", "max_pool2d1",
                                            "hidden", "logits", "softmax1"));
  const Tensor& scores = dump.tensors.at("softmax1");
  ASSERT_EQ(scores.shape, (Shape{4, 3}));
  EXPECT_NEAR(scores(3, 0) + scores(3, 1) + scores(3, 2), 1, 1e-6);
}

TEST_F(Checkpoints, FormatVersionOneStillEvaluatesAndResumes) {
  const std::string stored = LOCKSTEP_TEST_DATA "/checkpoint-v1.h5";
  EXPECT_THAT(lockstep({"eval", stored}).out,
              AllOf(testing::StartsWith("PASS"), HasSubstr("accuracy 1.0000")));
  scratch.write("net.toml", load_checkpoint(stored).network.text);
  EXPECT_THAT(lockstep({"train", network, "--resume", stored, "--epochs", "3"}).out,
              testing::ContainsRegex("epoch 3 .* accuracy 1.0000"));
}

TEST(CheckpointCheck, LoadsWhatEachBackendSavedOnEachOther) {
  plant("linear", [](const Call&, const Arguments& a, const Plan& correct) {
    correct.run(a);
    a.out(0)[0] += 0.001F;
  });
  const Outcome outcome =
      lockstep({"check", "xor.batch32/checkpoint", "--backend", "cpu", "--backend", "planted"});
  EXPECT_THAT(
      outcome.out,
      AllOf(HasSubstr("FAIL  2 of 4 checks"), HasSubstr("saved on cpu, on planted"),
            HasSubstr("saved on planted, on cpu"), HasSubstr("--backend planted --backend cpu")));
}

TEST(CheckpointCheck, TheReferencesFloat64MayBeRoundedInATf32Case) {
  const Outcome outcome = lockstep({"check", "mlp.batch8.tf32/checkpoint", "--op", "network",
                                    "--suite", "full", "--backend", "cpu", "--backend", "ref"});
  EXPECT_EQ(outcome.exit, 0) << outcome.out;
  EXPECT_THAT(outcome.out, HasSubstr("cpu     1 passed"));
}

TEST(CheckpointCheck, CatchesStateThatAKernelKeepsToItself) {
  plant([](std::vector<Kernel>& rows) {
    Kernel& row = *std::ranges::find(rows, "sgd", &Kernel::op);
    row.prepare = [prepare = row.prepare](const Call& call) {
      return Plan{
          [correct = std::get<Plan>(prepare(call)), runs = 0.0F](const Arguments& a) mutable {
            correct.run(a);
            a.out(1)[0] += 1e-6F * runs++;
          }};
    };
  });
  EXPECT_THAT(lockstep({"check", "xor.batch32/checkpoint", "--backend", "planted"}).out,
              HasSubstr("hidden.weight.velocity differs between a resumed run"));
}

}  // namespace
}  // namespace lockstep
