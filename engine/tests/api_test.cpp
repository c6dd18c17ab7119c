#include "engine/tests/support.hpp"
#include "lockstep/lockstep.hpp"

namespace lockstep {
namespace {

const Examples points{{"input", {0, 0, 0, 9, 9, 0, 9, 9, 1, 1}}, {"labels", {0, 1, 1, 0, 0}}};

Blueprint blueprint(int hidden = 8) {
  return Blueprint({2}, 2, 4)
      .layer("linear", {{"features", hidden}, {"name", "hidden"}})
      .layer("tanh")
      .layer("linear", {{"features", 2}, {"bias", false}})
      .layer("cross_entropy")
      .optimizer("adam", 0.05);
}

TEST(Api, LearnsPredictsAndResumesElsewhere) {
  const Scratch scratch;
  Learner learner(blueprint(), points, points, {.seed = 3});
  for (int epoch = 0; epoch < 100; ++epoch) learner.train_epoch();
  EXPECT_EQ(learner.accuracy(), 1);
  const std::vector<float> scores = learner.predict({{"input", points.at("input")}});
  ASSERT_EQ(scores.size(), 10);
  for (size_t i = 0; i < 5; ++i) {
    EXPECT_EQ(scores[2 * i + 1] > scores[2 * i], points.at("labels")[i] == 1);
  }

  learner.save(scratch / "saved.h5");
  Learner other(blueprint(), points, points);
  EXPECT_THAT(other.resume(scratch / "saved.h5"), testing::IsEmpty());
  EXPECT_EQ(other.train_epoch(), learner.train_epoch());

  EXPECT_THAT(error_of([&] { learner.save(scratch.write("notes.txt", "precious")); }),
              HasSubstr("not a checkpoint"));
  EXPECT_THAT(Learner(blueprint().layer("relu"), points, points).resume(scratch / "saved.h5"),
              testing::ElementsAre(HasSubstr("has changed")));

  Learner unlike(blueprint(9), points, points);
  const std::vector<float> before = unlike.predict(points);
  EXPECT_THAT(error_of([&] { unlike.resume(scratch / "saved.h5"); }), HasSubstr("hidden.weight"));
  EXPECT_EQ(unlike.predict(points), before);
  EXPECT_THAT(error_of([&] { unlike.save(scratch / "saved.h5"); }), HasSubstr("another network"));
  EXPECT_NO_THROW(Learner(blueprint(), points, points).save(scratch / "saved.h5"));
}

TEST(Api, BadInputNamesTheCause) {
  const auto error = [](const Blueprint& network, const Examples& examples) {
    return error_of([&] { const Learner learner(network, examples, points); });
  };
  EXPECT_THAT(error(blueprint().layer("re\"lu"), points), HasSubstr("'re\"lu'"));
  EXPECT_THAT(error(blueprint(), {{"input", {1, 2}}}), HasSubstr("the examples lack 'labels'"));
  EXPECT_THAT(error(blueprint(), {{"input", {1, 2}}, {"label", {0}}}),
              HasSubstr("did you mean 'labels'?"));
  EXPECT_THAT(error(blueprint(), {{"input", {1, 2}}, {"labels", {2}}}), HasSubstr("only 0 to 1"));
  EXPECT_THAT(error(blueprint(), {{"input", {1, 2, 3}}, {"labels", {0}}}),
              HasSubstr("'input' has 3 values"));
}

}  // namespace
}  // namespace lockstep
