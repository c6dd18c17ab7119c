// Trains a small network to tell three rings apart.
//
// usage: rings [BACKEND [DTYPE]]

#include <cmath>
#include <iostream>
#include <lockstep/lockstep.hpp>

namespace {

lockstep::Examples rings(int count) {
  lockstep::Examples points;
  for (int i = 0; i < count; ++i) {
    const auto ring = float(i % 3);
    const auto angle = float(i * count);
    points["input"].push_back((ring + 1) * std::cos(angle));
    points["input"].push_back((ring + 1) * std::sin(angle));
    points["labels"].push_back(ring);
  }
  return points;
}

}  // namespace

int main(int argc, char** argv) try {
  lockstep::Blueprint network({2}, /*classes=*/3, /*batch=*/32);
  network.layer("linear", {{"features", 32}})
      .layer("gelu")
      .layer("linear", {{"features", 3}})
      .layer("cross_entropy")
      .optimizer("adamw", 0.03, {{"clip_norm", 1.0}});

  lockstep::Learner learner(
      network, rings(1000), rings(200),
      {.backend = argc > 1 ? argv[1] : "cpu", .dtype = argc > 2 ? argv[2] : "f32"});
  for (int epoch = 1; epoch <= 5; ++epoch) {
    const double loss = learner.train_epoch();
    std::cout << "epoch " << epoch << "  loss " << loss << "  accuracy " << learner.accuracy()
              << '\n';
  }
  return learner.accuracy() > 0.95 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
