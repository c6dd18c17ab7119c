#include "engine/io/unicode.hpp"
#include "engine/tests/support.hpp"
#include "engine/train/dataset.hpp"

namespace lockstep {
namespace {

using namespace std::string_literals;

TEST(Text, ReadsAlikeHoweverItWasSaved) {
  const Scratch scratch;
  for (const char* bytes : {"é€\nb\n", "\xEF\xBB\xBFé€\r\nb\r\n", "é€\rb\r"}) {
    EXPECT_EQ(to_utf8(read_text(scratch.write("text", bytes))), "é€\nb\n");
  }
  EXPECT_EQ(to_utf8(read_text(scratch.write("empty", ""))), "");
}

TEST(Text, WhatIsNotUtf8IsRefusedWithTheOffsetAndTheRemedy) {
  const Scratch scratch;
  for (const auto& [bytes, offset] : {std::pair{"a\0b\0"s, 1},
                                      {"\xFF\xFEx\0"s, 0},
                                      {"é caf\xE9 "s, 6},
                                      {"cut \xE2\x82"s, 4},
                                      {"\x1F\x8B\x08"s, 1}}) {
    const std::string file = scratch.write("text", bytes);
    EXPECT_THAT(error_of([&] { read_text(file); }),
                AllOf(HasSubstr(fmt::format("{}: offset {}: ", file, offset)), HasSubstr("iconv")));
  }
}

TEST(Text, WindowsAreLabelledWithTheNextCharactersAndRareOnesShareAToken) {
  const Network network = parse_network("net", R"(input = { shape = [3], below = 3 }
labels = [3]
classes = 3
data = "text"
optimizer = { type = "sgd", learning_rate = 1 }
layer = [{ type = "embedding", features = 3 }, { type = "cross_entropy" }])",
                                        "net.toml");
  const Scratch scratch;
  const Dataset data = load_dataset(network, {scratch.write("text", "жaжbaжcжaжa")});
  EXPECT_EQ(to_utf8(data.alphabet), "жa\uFFFD");
  Batch batch = network.make_batch(2);
  data.copy_examples(data.train, in_order(2), batch);
  EXPECT_THAT(batch[input_field].values, testing::ElementsAre(0, 1, 0, 2, 1, 0));
  EXPECT_THAT(batch[labels_field].values, testing::ElementsAre(1, 0, 2, 1, 0, 2));
  EXPECT_EQ(data.test.size(), 1);
  EXPECT_THAT(error_of([&] { load_dataset(network, {scratch.write("text", "short")}); }),
              HasSubstr("the text has 5 characters, but net needs at least 8"));
}

}  // namespace
}  // namespace lockstep
