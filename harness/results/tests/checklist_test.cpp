#include "engine/tests/support.hpp"
#include "harness/results/ci_report.hpp"
#include "harness/results/document.hpp"

namespace lockstep {
namespace {

/// Up to 6 items, each told up to 3 things in any order. Notes what the verdict must then be.
struct DrawnList {
  Checklist list;
  bool failure = false;
  bool doubt = false;
  bool evidence = false;

  explicit DrawnList(uint32_t seed) {
    Random random(seed, 0);
    for (int64_t items = random.below(7); items > 0; --items) {
      Item& item = list.add("tensor", std::to_string(items));
      item.reported = random.below(2) == 0;
      const int64_t calls = random.below(4);
      doubt |= calls == 0;
      for (int64_t call = 0; call < calls; ++call) tell(item, random.below(12));
    }
  }

  void tell(Item& item, int64_t what) {
    failure |= what == 0;
    doubt |= what == 1;
    evidence |= what > 4;
    if (what == 0) item.fail({"wrong"});
    if (what == 1) item.cannot_judge({"unseen"});
    if (what > 1 && what <= 4) item.waive("left out");
    if (what > 4) item.pass();
  }
};

TEST(Checklist, NoListWithAnUnjudgedItemPassesInAnyOfItsForms) {
  std::map<Verdict, int> seen;
  for (uint32_t seed = 0; seed < 2000; ++seed) {
    const DrawnList drawn(seed);
    const bool earned = !drawn.failure && !drawn.doubt && drawn.evidence;
    const Verdict expected = drawn.failure ? Verdict::fail
                             : earned      ? Verdict::pass
                                           : Verdict::inconclusive;
    ++seen[expected];
    ASSERT_EQ(drawn.list.verdict(), expected) << seed;
    ASSERT_EQ(summarize(drawn.list, {"fine"})[0].label == "PASS", earned) << seed;
    Json document{{"verdict", "found"}};
    add_verdict(document, drawn.list);
    ASSERT_EQ(document["verdict"], earned ? "found" : to_string(expected)) << seed;
    const std::string xml = junit_xml("diff", drawn.list, 0);
    ASSERT_EQ(xml.find("<error") == xml.find("<failure"), earned) << seed;  // both are missing
    ASSERT_EQ(github_annotations("diff", drawn.list).empty(), earned) << seed;
  }
  EXPECT_THAT(
      seen, AllOf(testing::SizeIs(3), testing::Each(testing::Pair(testing::_, testing::Gt(200)))));
}

}  // namespace
}  // namespace lockstep
