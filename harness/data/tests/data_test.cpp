#include <cmath>

#include "engine/train/fall.hpp"
#include "harness/data/open_data.hpp"
#include "harness/diff/tests/fixture.hpp"

namespace lockstep {
namespace {

using Numbers = std::vector<double>;

std::string network_text(const std::string& head, int outputs) {
  const bool classes = head.find("classes") != std::string::npos;
  return fmt::format(R"(batch = 16
epochs = 12
{}
[optimizer]
type = "adam"
learning_rate = 0.05
[[layer]]
type = "linear"
features = {}
[[layer]]
type = "{}"
)",
                     head, outputs, classes ? "cross_entropy" : "mean_squared_error");
}

Numbers numbers_in(const IdxArray& array) {
  Numbers numbers(element_count(array.shape));
  for (int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = array[i];
  return numbers;
}

class OwnData : public Diff {
 protected:
  /// The same table as both parts, so that its rows stay in order.
  Dataset table(const std::string& text, const std::string& head = "input = [2]\nclasses = 2",
                const Words& labels = {}) {
    scratch.write("pair/train.csv", text);
    scratch.write("pair/My test.CSV", text);
    return open(scratch / "pair", head, labels);
  }
  static Dataset open(const std::string& path, const std::string& head, const Words& labels = {}) {
    const int outputs = head.find("classes") == std::string::npos ? 1 : 2;
    return open_data(parse_network("net", network_text(head, outputs), "net"), {path}, {labels});
  }

  /// A price that depends on two features, whose scales are far apart.
  std::string houses(uint32_t seed, int rows, double rate_gain = 1, double noise = 1e4) {
    Random random(seed, 0);
    std::string text = "id,area,rate,price\n";
    for (int i = 0; i < rows; ++i) {
      const double area = 1e9 + random.uniform(-50, 50);
      const double rate = 1e-4 * random.normal();
      // The ratio gives the noise heavy tails.
      const double error = noise * random.normal() / std::sqrt(random.uniform(0.02, 1));
      text += fmt::format("{},{},{},{}\n", i, area, rate * rate_gain,
                          5e5 + 3e3 * (area - 1e9) + 1e9 * rate + error);
    }
    return scratch.write(fmt::format("houses{}.csv", seed), text);
  }

  Outcome train(const std::string& head, int outputs, const std::string& data, Words more = {}) {
    more.insert(more.begin(), {"train", scratch.write("net.toml", network_text(head, outputs)),
                               "--data", data, "--save", model, "--json", scratch / "run.json"});
    return lockstep(more);
  }
  Outcome eval(const std::string& data, Words more = {}) {
    more.insert(more.begin(), {"eval", model, "--data", data, "--json", scratch / "run.json"});
    return lockstep(more);
  }
  nlohmann::json result() { return nlohmann::json::parse(read_file(scratch / "run.json")); }

  std::string model = scratch / "model.h5";
};

TEST_F(OwnData, ATableReadsAlikeHoweverItWasWritten) {
  for (const char* text : {
           "a,b,kind\n1.5,20,dog\n3,4000,cat\n5,0.5,dog\n",
           "1.5,20,1\n3,4000,0\n5,0.5,1\n",
           "1.5,20,y\n3,4000,n\n5,0.5,y\n",
           "2,1.5,20\n1,3,4000\n2,5,0.5\n",
           "1.5,20,1\n3,4000,-1.0\n5,0.5,+1\n",
           "a,Label,b\n1.5,True,20\n3,False,4000\n5,True,0.5\n",
           "kind,a,b\nzé,1.5,20\ncat,3,4000\nze\u0301,5,0.5\n",
           ",0,1,2\n0,1.5,20,1\n1,3,4000,0\n2,5,0.5,1\n",
           "400,410,class\n1.5,20,dog\n3,4000,cat\n5,0.5,dog\n",
           "\"a\" \"b\" \"c\"\n\"1\" 1.5 20 1\n\"2\" 3 4000 0\n\"3\" 5 0.5 1\n",
           "# a b c\n1.5e+00 20 1\n3 4e3 0\n5 0.5 1\n",
           "UserId,name,a,b,c,note\n9,Al,1.5,20,1,\n4,Bo,3,4000,0,\n7,Cy,5,0.5,1,\n",
           "Pets;;;\r\n;;;\r\na;b;kind;\r\n1,5;20;dog;\r\n3;4.000;cat;\r\n5;0,5;dog;\r\n;;;\r\n",
           "\"a\" \"b\" \"c\"\n\"57\" 1.5 20 1\n\"4\" 3 4000 0\n\"31\" 5 0.5 1\n",
           " 1.5    20  1\n   3  4000  0\n   5   0.5  1\n",
           "a,b,c\n1.5,20,1\na,b,c\n3,4000,0\n5,0.5,1\n",
           "a,b,c\nkg,-,\n1.5,20,1\n3,4000,0\n5,0.5,1\n\nSource: a survey\n",
           "Pets,of,2020s\n\na,b,c\n1.5,20,1\n3,4000,0\n5,0.5,1\n",
           "a,b,c\n1.5 kg,$20.00,1\n3 kg,\"$4,000.00\",0\n5 kg,$0.50,1\n",
           "a;b;c\n150%;20 €;1\n300%;4.000 €;0\n500%;0,5 €;1\n",
           "a;b;c\n1,5;20;1\n3,0;4000;0\n5,0;0.5;1\n",
           "land,2019,2020,2021\nA,1.5,20,1\nB,3,4000,0\nC,5,0.5,1\n",
           "a,b,c\n1.5,20,Yes\n3,4000,no\n5,0.5,yes.\n",
           "a,Outcome,b\n1.5,1,20\n3,0,4000\n5,1,0.5\n",
       }) {
    SCOPED_TRACE(text);
    Dataset data;
    EXPECT_NO_THROW(data = table(text));
    if (data.test.size() == 0) continue;
    EXPECT_EQ(numbers_in(data.test.fields[input_field]), (Numbers{1.5, 20, 3, 4000, 5, 0.5}));
    EXPECT_EQ(numbers_in(data.train.fields[labels_field]), (Numbers{1, 0, 1}));
  }
}

TEST_F(OwnData, NeitherACurrencyNorAnIdMovesTheLabels) {
  for (const char* text : {"house_id,a,b,price\n7,1,2,$30\n3,4,5,-$60\n",
                           "a,b,price,house_id\n1,2,30,7\n4,5,-60,3\n"}) {
    const Dataset data = table(text, "input = [2]");
    EXPECT_EQ(data.preparation.columns, (Words{"a", "b"}));
    EXPECT_EQ(numbers_in(data.test.fields[labels_field]), (Numbers{30, -60}));
  }
}

TEST_F(OwnData, LabelsThatAreGuessedByTheirPlaceGetAWarning) {
  EXPECT_THAT(train("input = [2]", 1, houses(1, 20)).err,
              HasSubstr("'price' is taken for the labels"));
  EXPECT_EQ(train("input = [2]", 1, houses(1, 20), {"--label", "price"}).err, "");
  fs::remove(model);
  const auto warning = [&](const std::string& rows) {
    const std::string file = scratch.write("t.csv", "lived,age,male\n" + rows + rows + rows);
    return train("input = [2]\nclasses = 2", 2, file).err;
  };
  EXPECT_THAT(warning("1,2.5,0\n0,3.5,1\n"), HasSubstr("'male' is taken for the labels"));
  EXPECT_EQ(warning("1.5,2.5,0\n0.5,3.5,1\n"), "");
}

TEST_F(OwnData, ColumnsCanBeNamed) {
  const std::string text = "a,b,c,d\n1,2,3,4\n5,7,9,11\n";
  const std::string head = "input = [2]\n[columns]\nlabels = \"B\"\nignore = [3]";
  EXPECT_EQ(numbers_in(table(text, head).test.fields[labels_field]), (Numbers{2, 7}));
  const Dataset data = table(text, head, {"d"});
  EXPECT_EQ(numbers_in(data.test.fields[input_field]), (Numbers{1, 2, 5, 7}));
  EXPECT_EQ(numbers_in(data.test.fields[labels_field]), (Numbers{4, 11}));
  EXPECT_THAT(error_of([&] { table(text, head, {"e"}); }), HasSubstr("no column is named 'e'"));
  EXPECT_EQ(table("x,y,z\n1,2,3\n4,6,8\n", "input = [2]").preparation.label_columns, Words{"z"});
}

TEST_F(OwnData, AFaultyTableIsRefusedWithThePlace) {
  for (const auto& [text, said] : {
           std::pair{"a,b,c\n1,2,0\n\n3,,1\n", "train.csv:4: in 'b': the cell is empty"},
           {"1,?,0\n3,4,1\n5,6,1\n", ":1: in 'column 2': '?' is not a number"},
           {"a,b,c\n1,2,0\n3,NaN,1\n", ":3: in 'b': nan is no finite"},
           {"a;b;c\n1;2,500;0\n3;4;1\n", ":2: in 'b': '2,500' may be 2500 or 2.5"},
           {"a,b,c\n1,2,0\n3,4,1\n1,5,6,1\n", ":4: this row has 4 cells"},
           {"a,b,c\n1,2,0\n3,4,1\n5,1\n", ":4: this row has 2 cells"},
           {"a,b,c\n1,2,x\n3,4,NA\n", ":3: in 'c': the label is missing"},
           {"a,b,c\n1,2,x\n3,4,z\n3,4,w\n1,2,x\n1,2,z\n", ":4: in 'c': there are 3 different"},
           {"a,b,c\n1.5,2,0\n3,4,0.5\n", ":3: in 'c': the label 0.5 is no whole number"},
           {"a,b,c\n1.5,2,1\n3,4,1\n", "nothing to learn"},
           {"sex,b,c\nm,2,0\nf,4,1\n", ":2: in 'sex': 'm' is not a number; if the column"},
           {"id,a,b,c\n1,1,2,0\n2,3,4,1\nTotal,4,6,1\n", ":4: this last row holds totals"},
           {"id,a,b,c\n1,1,2,0\n2,3,4,1\nGrand Total:,4,6,1\n", ":4: this last row holds totals"},
           {"id,a,b,c\n1,1,2,0\n2,3,4,1\nAverage,2,3,1\n", ":4: this last row holds totals"},
           {"a,b,c\n1 kg,2,0\n3 lb,4,1\n", ":2: in 'a': '1 kg' is not a number"},
           {"a,b,c\n1,2,0\n3%,4,1\n", ":3: in 'a': '3%' is not a number"},
           {"a,b,c\n$1,2,0\n,4,1\n", ":3: in 'a': the cell is empty"},
           {"a,b,c\nNA,NA,x\n1,2,y\n3,4,z\n", ":2: in 'a': 'NA' is not a number"},
           {"a,b,c\n1,2,0\n3,4,1\noops\n5,6,1\n", ":4: this row has 1 cells"},
           {"a,b,c,d\n1,2,3,0\n3,4,5,1\n", "3 columns are left for the input"},
           {"a,b,c\n", "no examples"},
           {"", "the file is empty"},
       }) {
    EXPECT_THAT(error_of([&, &text = text] { table(text); }), HasSubstr(said)) << text;
  }
}

TEST_F(OwnData, ASortedFileIsShuffledAndSplitAlikeForEverySeed) {
  std::string text = "a,b,c\n";
  for (int i = 0; i < 100; ++i) text += fmt::format("{},7,{}\n", i, i / 50);
  const Network network = parse_network("net", network_text("input = [2]\nclasses = 2", 2), "net");
  const std::string file = scratch.write("sorted.csv", text);
  const Dataset data = open_data(network, {.path = file, .seed = 1, .examples = 5000});
  ASSERT_EQ(data.test.size(), 20);
  EXPECT_NEAR(std::ranges::count(numbers_in(data.test.fields[labels_field]), 1), 10, 5);
  EXPECT_EQ(open_data(network, {file, 2}).test.fields[0].values, data.test.fields[0].values);
  std::set<double> seen;
  for (const Split* split : {&data.train, &data.test}) {
    for (int64_t i = 0; i < split->size(); ++i) seen.insert(split->fields[0][2 * i]);
  }
  EXPECT_EQ(seen.size(), 100);
  EXPECT_EQ(data.train.size(), 80);

  Batch batch = network.make_batch(80);
  data.copy_examples(data.train, in_order(80), batch);
  const std::vector<Moments> found = moments_by_feature({{80, 2}, batch[0].values}, 2, 1);
  EXPECT_NEAR(found[0].mean, 0, 1e-6);
  EXPECT_NEAR(found[0].deviation, 1, 1e-6);
  EXPECT_EQ(found[1], Moments{});
}

TEST_F(OwnData, ArraysAreFoundByTheirUsualNamesAndShapes) {
  const Tensor x({DType::f16, {2, 1, 3, 2}}, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12});
  const Tensor y({DType::i32, {2, 1}}, {2, 1});
  const Tensor one_hot({DType::f32, {2, 2}}, {0, 1, 1, 0});
  const std::string head = "input = [2, 1, 3]\nclasses = 2";
  for (const std::string& file : {
           npz("a.npz", {{"x_test", x}, {"x_train", x}, {"y_train", y}, {"y_test", y}}),
           npz("b.npz", {{"X", x}, {"Y", one_hot}, {"testX", x}, {"testY", one_hot}, {"ids", y}}),
           zip("c.npz", {{"train_images.npy", npy(x)},
                         {"train_labels.npy", npy("|S2", "2,", {"nob\0", 4})},
                         {"val_images.npy", npy(x)},
                         {"val_labels.npy", npy("|S2", "2,", {"nob\0", 4})}}),
       }) {
    SCOPED_TRACE(file);
    const Dataset data = open(file, head);
    EXPECT_EQ(numbers_in(data.test.fields[0]), (Numbers{1, 3, 5, 2, 4, 6, 7, 9, 11, 8, 10, 12}));
    EXPECT_EQ(numbers_in(data.train.fields[1]), (Numbers{1, 0}));
    EXPECT_EQ(data.preparation.features[1].mean, 7);
  }
  Tensor spoilt = x;
  spoilt[7] = NAN;
  for (const auto& [arrays, said] : std::vector<std::pair<Named, std::string>>{
           {{{"x", spoilt}, {"y", y}}, "x[1,0,0,1]: nan"},
           {{{"x", x}, {"y", Tensor({DType::i32, {3}})}}, "y: it has 3 examples, but x has 2"},
           {{{"x", one_hot}, {"y", y}}, "x: examples have shape [2], but net takes [2,1,3]"},
           {{{"x", x}, {"y", Tensor({DType::f32, {2, 2}})}}, "row 0 is not one 1 among 0s"},
           {{{"x", x}, {"p", y}, {"q", y}}, "none of 'x', 'p', 'q' is named for 'labels'"},
           {{{"arr_0", x}, {"arr_1", y}}, "2 examples are too few"}}) {
    EXPECT_THAT(error_of([&, &arrays = arrays] { open(npz("bad.npz", arrays), head); }),
                HasSubstr(said));
  }
}

TEST_F(OwnData, ACheckpointKeepsTheColumnsTheClassesAndTheScaling) {
  std::string text = "small,large,side\n";
  std::string reordered = "Side,extra,large,small\n";
  for (int i = 0; i < 100; ++i) {
    const double small = (i % 2 == 0 ? -1e-3 : 1e-3) * (1 + i % 3);
    text += fmt::format("{},{},{}\n", small, 1000 * i, i % 2 == 0 ? "left" : "right");
    if (i % 10 == 1) reordered += fmt::format("right,1,{},{}\n", 1000 * i + 1, small);
  }
  const std::string file = scratch.write("sides.csv", text);
  ASSERT_EQ(train("input = [2]\nclasses = 2", 2, file).exit, 0);
  EXPECT_EQ(result()["class_names"], (Words{"left", "right"}));
  EXPECT_THAT(eval(file).out, HasSubstr("accuracy 1.0000 on 20 examples"));
  EXPECT_THAT(eval(scratch.write("new.csv", reordered)).out,
              HasSubstr("accuracy 1.0000 on 10 examples"));
  EXPECT_THAT(eval(scratch.write("new.csv", reordered + "up,1,2,3\n")).err,
              HasSubstr(":12: in 'side': the label 'up' is not one of the model's classes"));
  EXPECT_THAT(eval(scratch.write("new.csv", "small,side\n1,left\n")).err,
              HasSubstr("no column is named 'large'"));
}

TEST_F(OwnData, EvalLeavesOutTheExamplesThatTheModelWasTrainedOn) {
  const std::string file = houses(1, 200);
  ASSERT_EQ(train("input = [2]", 1, file).exit, 0);
  const double rmse = result()["rmse"];
  Words rows = split(read_file(file), "\n");
  std::reverse(rows.begin() + 1, rows.end());
  const std::string reordered = join(rows, "\n") + "\n";
  EXPECT_THAT(eval(scratch.write("new.csv", reordered)).out, HasSubstr(" on 40 examples"));
  EXPECT_NEAR(result()["rmse"].get<double>(), rmse, 1e-5 * rmse);
  const std::string longer = reordered + read_file(houses(2, 10));
  EXPECT_THAT(eval(scratch.write("new.csv", longer)).out, HasSubstr(" on 50 examples"));
  int unjudged = 0;
  for (int row = 1; row <= 5; ++row) {
    const Outcome one = eval(scratch.write("new.csv", rows[0] + "\n" + rows[row]));
    unjudged += int(one.exit == 3 && one.out.find("trained on every") != std::string::npos);
  }
  EXPECT_GT(unjudged, 0);
}

TEST_F(OwnData, ExamplesThatRepeatByChanceAreAllTested) {
  const auto corners = [&](int rows) {
    std::string text = "a,b,label\n";
    for (int i = 0; i < rows; ++i) text += fmt::format("{0},{1},{0}\n", i % 2, i / 2 % 2);
    return scratch.write("corners.csv", text);
  };
  ASSERT_EQ(train("input = [2]\nclasses = 2", 2, corners(100)).exit, 0);
  EXPECT_THAT(eval(corners(60)).out, HasSubstr("accuracy 1.0000 on 60 examples"));
}

TEST_F(OwnData, AnIndexDoesNotShiftColumnsThatAreKnownByNumber) {
  std::string text;
  for (int i = 0; i < 20; ++i) text += fmt::format("{},{},{}\n", i % 3, i % 5, i % 7);
  ASSERT_EQ(train("input = [2]", 1, scratch.write("bare.csv", text)).exit, 0);
  EXPECT_THAT(eval(scratch.write("new.csv", ",a,b,c\n0,1,2,3\n1,2,3,4\n")).err,
              HasSubstr("column 1 is an index here"));
}

TEST_F(OwnData, TheGateTrainsLongEnoughOnASmallTableAndNamesRSquared) {
  const std::string data = houses(1, 100);
  scratch.write("cases/networks/net.toml", network_text("input = [2]", 1));
  const std::string baseline = scratch / "baseline.json";
  const Words gate{
      "gate",   "--baseline",        baseline, "--only", "accuracy", "--cases", scratch / "cases",
      "--json", scratch / "run.json"};
  Words accept = gate;
  accept.insert(accept.end(), {"--accept", "--data", data, "--backend", "cpu"});
  EXPECT_THAT(lockstep(accept).err, HasSubstr("'price' is taken for the labels"));
  const Outcome same = lockstep(gate);
  ASSERT_EQ(same.exit, 0) << same.out << same.err;
  const nlohmann::json curve = result()["head"]["curves"]["train/net/cpu"][0];
  EXPECT_EQ(curve["loss"].size() * 5, 120) << "an epoch has five steps";
  EXPECT_EQ(curve.value("score", ""), "r2");
  EXPECT_THAT(result()["comparisons"].dump(), HasSubstr("mean R² 0."));
}

TEST_F(OwnData, RegressionLearnsAndResumesExactly) {
  const std::string file = houses(1, 300);
  EXPECT_THAT(train("input = [2]", 1, file).out, HasSubstr("  R² 0.9"));
  const nlohmann::json whole = result();
  EXPECT_EQ(whole["epochs"][11]["accuracy"], whole["r2"]);
  EXPECT_NEAR(whole["rmse"].get<double>(), 2e4, 1e4);
  fs::remove(model);
  ASSERT_EQ(train("input = [2]", 1, file, {"--epochs", "5"}).exit, 0);
  EXPECT_EQ(train("input = [2]", 1, file, {"--resume", model}).err, "");
  EXPECT_EQ(result()["rmse"], whole["rmse"]);
  EXPECT_THAT(train("input = [2]", 2, file).err, HasSubstr("write labels = [2]"));
}

TEST_F(OwnData, SeveralTargetsCountAlikeWhateverTheirUnits) {
  const Tensor x = normal(1, {200, 2});
  Tensor y = normal(2, {200, 2}, 1e-3);  // of which the second stays noise
  for (int64_t i = 0; i < 200; ++i) y(i, 0) = 1e6 * x(i, 0);
  ASSERT_EQ(train("input = [2]\nlabels = [2]", 2, npz("two.npz", {{"X", x}, {"y", y}})).exit, 0);
  EXPECT_NEAR(result()["r2"].get<double>(), 0.5, 0.1);
}

TEST(RegressionScore, GivesRSquaredAndTheErrorInTheLabelsUnits) {
  RegressionScore score(3, 1);
  score.add(0, 1, 1);
  score.add(1, 2, 2);
  score.add(2, 4, 3);
  EXPECT_DOUBLE_EQ(score.r_squared(), 0.5);
  EXPECT_DOUBLE_EQ(score.errors(std::array{Moments{7, 10}}).rmse, 10 / std::sqrt(3));
}

TEST_F(OwnData, EvalOfRegressionPassesOnLikeDataAndFailsOnFaults) {
  const std::string file = houses(1, 1000);
  ASSERT_EQ(train("input = [2]", 1, file).exit, 0);
  EXPECT_EQ(eval(file, {"--backend", "ref"}).exit, 0);
  EXPECT_EQ(eval(file, {"--dtype", "bf16"}).exit, 0);
  for (uint32_t seed = 2; seed < 12; ++seed) EXPECT_EQ(eval(houses(seed, 200)).exit, 0) << seed;

  EXPECT_THAT(eval(houses(2, 200, 1, 2e4)).out, testing::StartsWith("FAIL  the RMSE rose from"));
  EXPECT_THAT(eval(houses(2, 200, -1)).out, HasSubstr("'rate': feature 1 of 'input' may have its"));
  EXPECT_THAT(eval(houses(2, 200, 100)).out, HasSubstr("'rate': feature 1 of 'input' is scaled"));
  EXPECT_EQ(eval(houses(2, 1, 1, 1e6)).exit, 3);
  plant("linear", [](const Call&, const Arguments& a, const Plan& correct) {
    correct.run(a);
    a.out(0)[1] += 0.001F;
  });
  EXPECT_EQ(eval(file, {"--backend", "planted"}).exit, 1);
  EXPECT_EQ(result()["first"], "linear1");
}

TEST(RegressionScore, OneOutlierNeitherHidesLargerErrorsNorPassesUnseen) {
  const auto result = [](double gain, double outlier) {
    RegressionScore score(400, 1);
    for (int i = 0; i < 400; ++i) score.add(i, i == 0 ? outlier : gain * i / 4000, 0);
    return TestResult{.errors = score.errors({})};
  };
  Checkpoint saved{.errors = result(1, 3).errors};
  EXPECT_TRUE(accuracy_fell(saved, result(2, 0)));
  EXPECT_FALSE(accuracy_fell(saved, result(1, 3)) || accuracy_in_doubt(saved, result(1, 3)));
  saved.errors = result(1, 0).errors;
  EXPECT_TRUE(accuracy_in_doubt(saved, result(1, 10)));
}

TEST(RegressionScore, LargerErrorsPassOnlyIfThereAreEnoughToRuleOutTheirDoubling) {
  const auto result = [](int count, double gain) {
    RegressionScore score(count, 1);
    for (int i = 0; i < count; ++i) score.add(i, gain * std::log((i + 0.5) / count) / 10, 0);
    return TestResult{.errors = score.errors({})};
  };
  const Checkpoint few{.errors = result(40, 1).errors};
  EXPECT_TRUE(accuracy_in_doubt(few, result(40, 1.5)));
  EXPECT_FALSE(accuracy_in_doubt(few, result(40, 1.1)));
  EXPECT_FALSE(accuracy_in_doubt({.errors = result(150, 1).errors}, result(150, 1.3)));
}

TEST_F(OwnData, AStoredRegressionModelStillPredicts) {
  model = LOCKSTEP_TEST_DATA "/checkpoint-v3-regression.h5";
  EXPECT_EQ(eval(scratch.write("new.csv", "b,sum,a\n1,15000,10000\n4,60000,40000\n")).exit, 0);
  EXPECT_LT(result()["rmse"].get<double>(), 1);
}

}  // namespace
}  // namespace lockstep
